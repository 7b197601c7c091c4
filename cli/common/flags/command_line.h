// From the process's arguments to a subcommand, and from its status to the exit status.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/common/flags/command.h"

namespace opkiln::cli {

// Runs the command that the first argument names, or prints help or the version. Reports any
// failure on standard error. Returns 0 for success, 1 for failure and 2 for wrong usage.
int RunCommandLine(const std::vector<Command>& commands, std::vector<std::string> arguments);

// Sets the flags that are among `arguments`, and gives the rest.
absl::StatusOr<Operands> ParseArguments(const std::vector<Flag>& flags,
                                        std::vector<std::string> arguments);

}  // namespace opkiln::cli
