#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace opkiln::plugin {

// A program to run, without a shell.
struct Child {
  std::string program;                 // A path, or a name in PATH.
  std::vector<std::string> arguments;  // From its own name on.
  // Our descriptors that become its standard input and its descriptor 3. It gets no others.
  std::optional<int> input;
  std::optional<int> extra;
  // Takes its standard output and error. By default those join our standard error.
  std::optional<int> output;
  // Whether it leads a group of its own, which Ctrl-C does not reach and which ends with it.
  bool is_detached = false;
};

struct Ending {
  bool succeeded() const { return !was_stopped && signal == 0 && exit_status == 0; }

  bool was_stopped = false;
  int signal = 0;
  int exit_status = 0;
};

absl::StatusOr<pid_t> StartChild(const Child& child);
// From a status of wait().
Ending EndingOf(int status);
Ending AwaitChild(pid_t id);

}  // namespace opkiln::plugin
