// Hand-written kernels, as operators.
//
// A plugin may also be a node of a graph, where it runs on the call's simulated SoC and the other
// nodes on the call's engine. The node takes each tensor in the format that it has, and each run of
// it has a process of its own. Its workspace and that process's copy of the tensors count while it
// runs. An error has the node, and then the plugin's own message. `compile` and `explain` follow
// shapes through a plugin outside a body. A trace marks where each such node starts, and
// `time_kernels` gives its wall time. See also service/models/plugin_set.h.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/compiler.h"
#include "service/host/clock.h"

namespace opkiln {

// One file of the plugin folder. Its native code never enters this process. Thread-safe.
class Plugin {
 public:
  // A run is stopped after `timeout`.
  static absl::StatusOr<std::unique_ptr<Plugin>> Load(const std::string& path, Duration timeout);
  ~Plugin();

  // Its name and its signature. It has no `define`.
  const Operator& op() const { return op_; }
  // No other plugin of this process has had it, so that none finds this one's plans.
  int64_t serial() const { return serial_; }
  // For a first input of `dtype`, if it takes that.
  DType OutputDType(size_t output, DType dtype) const;

  // Checks the call, and gives an executable of one step, which only runs while the plugin lives.
  // It waits for any host code. Its one listing has the kernel's arguments.
  absl::StatusOr<Executable> MakeExecutable(const PlanRequest& request,
                                            const PlanOptions& options) const;

 private:
  struct Parts;
  explicit Plugin(std::unique_ptr<const Parts> parts);

  const std::unique_ptr<const Parts> parts_;
  const int64_t serial_;
  Operator op_;
};

}  // namespace opkiln
