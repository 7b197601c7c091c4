// Hand-written kernels, as operators.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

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
  // For a first input of `dtype`, if it takes that.
  DType OutputDType(size_t output, DType dtype) const;

  // Checks the call, and gives an executable of one step, which must not outlive the plugin. Its
  // one listing has the kernel's arguments.
  absl::StatusOr<Executable> MakeExecutable(const PlanRequest& request,
                                            const PlanOptions& options) const;

 private:
  struct Parts;
  explicit Plugin(std::unique_ptr<const Parts> parts);

  const std::unique_ptr<const Parts> parts_;
  Operator op_;
};

// The plugins of a server, which are fixed at its start.
class PluginTable {
 public:
  // Every plugin in `folder`, which may be empty for none. An error names the file.
  static absl::StatusOr<PluginTable> Load(const std::string& folder, Duration timeout);

  const Plugin* PluginOrNull(absl::string_view name) const;

  // In the order of their names.
  std::vector<const Operator*> Operators() const;
  bool empty() const { return plugins_.empty(); }

 private:
  std::map<absl::string_view, std::unique_ptr<Plugin>> plugins_;
};

}  // namespace opkiln
