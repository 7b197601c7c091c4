// What --json prints: the server's own messages, with every field under its name in kiln.proto.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "cli/common/calls/connection.h"

namespace opkiln::cli {

// Each function asks the server, and prints its answer on standard output.
absl::Status PrintOperatorsAsJson(const Connection& connection);
absl::Status PrintOperatorAsJson(const Connection& connection, const std::string& name);
absl::Status PrintGraphsAsJson(const Connection& connection);
absl::Status PrintGraphAsJson(const Connection& connection, const std::string& name);
absl::Status PrintStatusAsJson(const Connection& connection, bool with_plans);

}  // namespace opkiln::cli
