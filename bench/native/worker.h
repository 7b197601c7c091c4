// A C++ worker's end of the protocol in bench/worker.py.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/tensor/attribute.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"

namespace opkiln::bench {

struct Array {
  TensorDesc desc;
  Buffer data;
  bool is_weight = false;
};

// A step of a chain. The chain's inputs are x0, x1 and so on, and its last step gives y.
struct Step {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;
  Attributes attrs;
};

// One call of an operator, with its inputs read and its output allocated.
struct Job {
  std::string op;
  Attributes attrs;
  std::vector<Array> inputs;
  Array output;
  // Spells `op` out, if it is a chain of operators.
  std::vector<Step> steps;
  // How many calls there are in one run, and how many of them at once.
  int calls = 1;
  int in_flight = 1;
  // Whether opkiln's client may leave the socket.
  bool shared_memory = false;
};

// What is timed: it fills its job's output, each time that it is called.
using Runner = std::function<absl::Status()>;

// Answers the driver until standard input ends, and returns the exit status. A job outlives the
// runner that `prepare` makes for it. Only a switch has two runners alive at once.
int ServeDriver(absl::FunctionRef<absl::StatusOr<Runner>(const Job&)> prepare);

// Zeros that are already faulted in, on huge pages where the system allows.
Buffer AllocateWarm(int64_t size);

}  // namespace opkiln::bench
