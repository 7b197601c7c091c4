// How client subcommands reach a server.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/common/flags/command.h"
#include "opkiln/client.h"
#include "service/server.h"

namespace opkiln::cli {

struct ConnectionOptions {
  // Empty means a server in this process.
  std::string target;
  ClientOptions client;
  // Settings of the in-process server, as in ServerOptions.
  std::string devices;
  std::string plugin_dir;
  std::string graph_dir;
  bool serves_http = false;
};

// Returns `own`, followed by the flags that every client subcommand has. Help shows the target and
// the timeout of `options` as the defaults. OPKILN_TOKEN is the default token.
std::vector<Flag> WithConnectionFlags(std::vector<Flag> own, ConnectionOptions& options);

struct Connection {
  std::unique_ptr<Server> own_server;  // Null with --target. It outlives `client`.
  std::string address;
  ClientOptions options;
  Client client;
};

// Refuses the settings of a server in this process beside a target.
absl::Status CheckNoOwnServer(const ConnectionOptions& options);

absl::StatusOr<Connection> Connect(const ConnectionOptions& options);

}  // namespace opkiln::cli
