#include <iostream>
#include <memory>

#include "cli/commands.h"
#include "cli/common/calls/connection.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli {
namespace {

absl::Status CheckHealth(const ConnectionOptions& options) {
  ASSIGN_OR_RETURN(const Connection connection, Connect(options));
  ASSIGN_OR_RETURN(const bool serving, connection.client.IsServing());
  std::cout << (serving ? "SERVING\n" : "NOT_SERVING\n");
  if (serving) return absl::OkStatus();
  return absl::UnavailableError("the server at " + Quote(options.target) + " is not serving");
}

}  // namespace

Command HealthCommand() {
  auto options = std::make_shared<ConnectionOptions>();
  options->target = ServerOptions().listen;
  options->client.timeout = std::chrono::seconds(5);
  return {.name = "health",
          .summary = "Ask a server whether it is serving, and exit with 0 only if so.",
          .flags = WithConnectionFlags({}, *options),
          .run = [options](const Operands&) { return CheckHealth(*options); }};
}

}  // namespace opkiln::cli
