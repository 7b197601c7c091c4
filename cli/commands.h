// The subcommands. Each has a file or a folder of its name beside this header.
#pragma once

#include "cli/common/flags/command.h"

namespace opkiln::cli {

Command ServeCommand();
Command RunCommand();
Command ExplainCommand();
Command CheckCommand();
Command LoadCommand();
Command OpsCommand();
Command GraphCommand();
Command PluginCommand();
Command StatusCommand();
Command HealthCommand();

}  // namespace opkiln::cli
