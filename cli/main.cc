#include "cli/commands.h"
#include "cli/common/flags/command_line.h"
#include "cli/serve/server_log.h"
#include "service/plugin/worker.h"
#include "transport/process.h"

int main(int argc, char** argv) {
  opkiln::plugin::RunIfWorker({argv + 1, static_cast<size_t>(argc - 1)});
  opkiln::transport::TuneProcess();
  namespace cli = opkiln::cli;
  cli::CatchLibraryLogs();
  return cli::RunCommandLine(
      {cli::ServeCommand(), cli::RunCommand(), cli::ExplainCommand(), cli::CheckCommand(),
       cli::LoadCommand(), cli::OpsCommand(), cli::GraphCommand(), cli::PluginCommand(),
       cli::StatusCommand(), cli::HealthCommand()},
      {argv + 1, argv + argc});
}
