// Finds the reference for what a call runs.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "cli/load/verify/reference.h"
#include "opkiln/client.h"

namespace opkiln::cli::load {

// `graph` is the hash of the graph that a call of `op` ran, or empty if `op` is an operator. A
// graph and its weights are downloaded from the server. An error's message says why there is no
// reference.
absl::StatusOr<Reference> FindReference(const Client* client, const std::string& op,
                                        const std::string& graph);

}  // namespace opkiln::cli::load
