// The subcommands. Each has a source file of its name.
#pragma once

#include "cli/command.h"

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
