#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/compiler.h"
#include "service/plugin/spec.h"

namespace opkiln::plugin {

// A spec's answers for one call.
struct Binding {
  // Runs the operator's host code. It is given all but the launch and the outputs that `is_open`
  // marks, and sets those.
  using Tiler = std::function<absl::Status(Binding& binding, const std::vector<bool>& is_open)>;

  // Checks the call, and evaluates every expression. Only a spec with host code needs `tile`.
  static absl::StatusOr<Binding> Create(const Spec& spec, const PlanRequest& request,
                                        const Tiler& tile = {});

  const Soc* soc = nullptr;
  size_t variant = 0;
  // One for each of the spec's.
  std::vector<std::optional<TensorDesc>> inputs;
  std::vector<TensorDesc> outputs;
  // In the order of the spec.
  std::vector<Attribute> attributes;
  int64_t blocks = 0;
  int64_t workspace_bytes = 0;
  std::string tiling;
  uint64_t tiling_key = 0;
  // Each at the start of its word.
  std::vector<uint64_t> scalars;
  // "block_dim = 8", and so on: a line for each expression.
  std::string text;
  // What the host code printed.
  std::string printed;
};

}  // namespace opkiln::plugin
