// The server that a run loads.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/common/calls/connection.h"
#include "cli/load/http/http_client.h"
#include "cli/load/workload/mix.h"

namespace opkiln::cli::load {

struct Target {
  static absl::StatusOr<Target> Connect(ConnectionOptions options, const Settings& settings);

  // Registers the graphs' files among the entries, and puts their hashes in the place of those.
  absl::Status PutGraphFiles(std::vector<EntrySpec>& mix) const;
  absl::StatusOr<Signature> Describe(const std::string& op) const;
  const Client* ClientOrNull(int index) const {
    return clients.empty() ? nullptr : &clients[index];
  }

  // There is none, and no client, if all that is known of the server is its HTTP port.
  std::optional<Connection> connection;
  std::vector<Client> clients;
  // If this is set, it carries the calls.
  std::shared_ptr<HttpClient> http;
};

}  // namespace opkiln::cli::load
