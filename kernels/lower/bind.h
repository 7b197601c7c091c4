// Matches one node's inputs and attributes to its operator.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ir/graph.h"
#include "kernels/ops/operator.h"
#include "kernels/tensor/buffer.h"

namespace opkiln {

struct NodeInput : Arguments::Input {
  // Where they are known while compiling.
  std::optional<Buffer> contents;
};

// A copy of the elements.
TensorValue ValueOf(const TensorDesc& desc, const Buffer& contents);

// An error names the argument, what came, and what is allowed.
absl::StatusOr<Arguments> Bind(const Operator& op, std::vector<std::optional<NodeInput>> inputs,
                               const Graph::Node& node, dsl::Builder& builder);

// Whether Bind has refused a node for its inputs' dtypes, which no other sizes would change.
bool IsRefusalOfDTypes(const absl::Status& status);

// The checks of a node that need no shapes and no dtypes. Of its edges and its bodies, only whether
// they are there counts.
absl::Status CheckNode(const Operator& op, const Graph::Node& node);

// The attributes of a host operator's node, with their defaults. It also checks the node's bodies.
absl::StatusOr<NodeAttributes> BindAttributes(const Operator& op, const Graph::Node& node);
// Holds the values of a run to a host operator's inputs.
absl::Status CheckValues(const Operator& op, const RunValues& inputs);

}  // namespace opkiln
