// CLI11 is slow to compile, so no header includes it.
#include "cli/common/flags/command_line.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "CLI/App.hpp"
#include "CLI/Config.hpp"
#include "CLI/Formatter.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cli/common/flags/config_file.h"
#include "kernels/tensor/status.h"
#include "service/version.h"

namespace opkiln::cli {
namespace {

using Arguments = std::vector<std::string>;

constexpr int kHelpColumn = 30;

class HelpFormatter : public CLI::Formatter {
 public:
  explicit HelpFormatter(const Command& command) : command_(command) { column_width(kHelpColumn); }

  std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override {
    return absl::StrCat("\nUsage: opkiln ", command_.name, command_.operands.empty() ? "" : " ",
                        command_.operands, " [OPTIONS]\n");
  }

 private:
  const Command& command_;
};

std::string Overview(const std::vector<Command>& commands) {
  std::string text =
      "opkiln compiles tensor operators, and serves them over gRPC.\n\n"
      "Usage: opkiln COMMAND [ARGUMENTS]\n\nCommands:\n";
  for (const Command& command : commands) {
    absl::StrAppendFormat(&text, "  %-10s%s\n", command.name, command.summary);
  }
  return text +
         "\n`opkiln COMMAND --help` describes one, and `opkiln --version` gives the version.\n";
}

std::string VariableOf(const Flag& flag) {
  return "OPKILN_" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag.name, {{"-", "_"}}));
}

void Declare(const Flag& flag, CLI::App& app) {
  std::string names = "--" + flag.name;
  if (flag.letter != 0) names += {',', '-', flag.letter};
  if (flag.value.empty()) {
    app.add_flag(names)->description(flag.help)->disable_flag_override();
  } else {
    app.add_option(names)->description(flag.help)->type_name(flag.value)->take_all();
  }
}

bool LooksLikeFlag(absl::string_view argument) {
  double number = 0;
  return argument.size() > 1 && argument.front() == '-' && !absl::SimpleAtod(argument, &number);
}

// Operands are what CLI11 leaves over, since its positionals split "[1,2]" and refuse "-inf".
absl::StatusOr<Operands> OperandsAmong(const Arguments& left_over) {
  Operands operands;
  bool flags_ended = false;
  for (const std::string& argument : left_over) {
    if (!flags_ended && argument == "--") {
      flags_ended = true;
    } else if (!flags_ended && LooksLikeFlag(argument)) {
      return InvalidArgument("unknown flag ", Quote(argument));
    } else {
      operands.push_back(argument);
    }
  }
  return operands;
}

// Declares the flags, and leaves their values in `app`.
absl::StatusOr<Operands> Parse(CLI::App& app, const std::vector<Flag>& flags, Arguments arguments) {
  app.allow_extras();
  for (const Flag& flag : flags) Declare(flag, app);
  try {
    std::ranges::reverse(arguments);  // CLI11 takes its arguments in reverse.
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return InvalidArgument(error.what());
  }
  return OperandsAmong(app.remaining());
}

absl::Status SetFromArguments(const Flag& flag, const CLI::App& app) {
  const std::string name = "--" + flag.name;
  for (const std::string& text : app.get_option(name)->results()) {
    RETURN_IF_ERROR(WithContext(name, flag.set(text)));
  }
  return absl::OkStatus();
}

absl::Status SetFromArgumentsOrVariable(const Flag& flag, const CLI::App& app) {
  const std::string variable = VariableOf(flag);
  const char* text = std::getenv(variable.c_str());
  // Compose and Kubernetes pass an unset variable on as an empty one.
  if (app.count("--" + flag.name) > 0 || text == nullptr || *text == '\0') {
    return SetFromArguments(flag, app);
  }
  return WithContext(variable, flag.set(text));
}

// --config comes first, so that the others override its file.
std::vector<Flag> FlagsOf(const Command& command) {
  if (!command.configurable) return command.flags;
  std::vector<Flag> flags{{"config", "FILE",
                           "A file of `key = value` lines, with these options as keys",
                           [&command](absl::string_view path) {
                             return ApplyConfigFile(std::string(path), command.flags);
                           }}};
  flags.insert(flags.end(), command.flags.begin(), command.flags.end());
  return flags;
}

absl::Status Run(const Command& command, Arguments arguments) {
  CLI::App app(command.summary);
  app.footer(command.details)->formatter(std::make_shared<HelpFormatter>(command));
  const std::vector<Flag> flags = FlagsOf(command);
  const absl::StatusOr<Operands> operands = Parse(app, flags, std::move(arguments));
  if (app.count("--help") > 0) {
    std::cout << app.help();
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(AsUsageError(operands.status()));
  if (command.operands.empty() && !operands->empty()) {
    return AsUsageError(InvalidArgument("unexpected argument ", Quote(operands->front())));
  }
  const auto set = command.configurable ? SetFromArgumentsOrVariable : SetFromArguments;
  for (const Flag& flag : flags) RETURN_IF_ERROR(AsUsageError(set(flag, app)));
  return command.run(*operands);
}

absl::Status Dispatch(const std::vector<Command>& commands, Arguments arguments) {
  if (arguments.front() == "help" && arguments.size() > 1) arguments = {arguments[1], "--help"};
  const std::string& name = arguments.front();
  if (name == "help" || name == "--help" || name == "-h") {
    std::cout << Overview(commands);
    return absl::OkStatus();
  }
  if (name == "--version") {
    std::cout << "opkiln " << Version() << "\n";
    return absl::OkStatus();
  }
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command != commands.end()) return Run(*command, {arguments.begin() + 1, arguments.end()});
  const auto append_name = [](std::string* out, const Command& known) { *out += known.name; };
  return AsUsageError(InvalidArgument("unknown command ", Quote(name), "; the commands are ",
                                      absl::StrJoin(commands, ", ", append_name)));
}

// A full disk shows only when the output is flushed.
absl::Status FlushOutput() {
  if (std::cout.flush() && std::fflush(stdout) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno == 0 ? EIO : errno, "cannot write to standard output");
}

}  // namespace

absl::StatusOr<Operands> ParseArguments(const std::vector<Flag>& flags, Arguments arguments) {
  CLI::App app;
  app.set_help_flag();
  ASSIGN_OR_RETURN(Operands operands, Parse(app, flags, std::move(arguments)));
  for (const Flag& flag : flags) RETURN_IF_ERROR(SetFromArguments(flag, app));
  return operands;
}

int RunCommandLine(const std::vector<Command>& commands, Arguments arguments) {
  if (arguments.empty()) {
    std::cerr << Overview(commands);
    return 2;
  }
  absl::Status status = Dispatch(commands, std::move(arguments));
  status.Update(FlushOutput());
  if (status.ok()) return 0;
  if (IsUsageError(status)) {
    std::cerr << "opkiln: " << status.message() << "\nFor the usage, add --help.\n";
    return 2;
  }
  std::cerr << "opkiln: " << absl::StatusCodeToString(status.code()) << ": " << status.message()
            << "\n";
  return 1;
}

}  // namespace opkiln::cli
