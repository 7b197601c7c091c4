// A subcommand, as a table of flags and a function.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace opkiln::cli {

// Parses a flag's value and stores it. The caller adds the flag's name to any error.
using Setter = std::function<absl::Status(absl::string_view)>;

// The value that turns off a port or a folder.
inline constexpr absl::string_view kOff = "off";

struct Flag {
  std::string name;   // Without dashes.
  std::string value;  // What help calls the value, such as "SIZE". Empty for a switch.
  std::string help;
  Setter set;  // Runs each time that the flag is given.
  char letter = 0;
};

// The arguments that are not flags, in order.
using Operands = std::vector<std::string>;

struct Command {
  std::string name;
  std::string summary;
  std::string operands;  // As help shows them. Empty if it takes none.
  std::string details;   // The end of its help.
  std::vector<Flag> flags;
  // Whether an absent --queue-depth is taken from OPKILN_QUEUE_DEPTH, or else from the file that
  // --config names, and so on.
  bool configurable = false;
  // Runs once the flags are set. It owns whatever their setters write to.
  std::function<absl::Status(const Operands&)> run;
};

// Marks a failure as the command line's fault, which the exit status tells apart.
absl::Status AsUsageError(absl::Status status);
bool IsUsageError(const absl::Status& status);

}  // namespace opkiln::cli
