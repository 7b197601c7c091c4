// Makes a graph's name mean one graph behind a proxy, where replicas share nothing.
//
// One replica has each name. Whoever puts a name takes it from the others, and whoever misses a
// name asks every replica for it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "clients/cpp/channel.h"

namespace opkiln::inline client {

// The replicas in service, or none without a proxy.
absl::StatusOr<std::vector<std::string>> ListReplicas(Channel& channel, Clock::time_point deadline);

// Tells the channel's Home which replica has this name or hash, and returns whether one does.
// It is false without a proxy, and for the read-only graphs that every replica has.
bool LocateGraph(Channel& channel, const std::string& name, Clock::time_point deadline);

// Removes the name from every replica but `keeper`, which has just taken it.
absl::Status ClaimName(Channel& channel, const std::string& name, const std::string& keeper,
                       Clock::time_point deadline);

}  // namespace opkiln::inline client
