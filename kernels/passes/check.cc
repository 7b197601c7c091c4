#include "kernels/passes/lowering.h"
#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

// An output may only rename an input. But a caller's bool may be any byte, and a constant belongs
// to the plan, so those are copied.
int AsOutput(dsl::Value value, Program& program) {
  const Primitive owner = program.stages[program.Owner(value.id())].primitive;
  const bool copies =
      owner == Primitive::kConstant || (owner == Primitive::kLoad && value.dtype() == DType::kBool);
  if (!copies) return value.id();
  return program.Add({{Primitive::kCast, value.dtype(), {value.id()}}, value.shape()});
}

}  // namespace

absl::Status Check(Compilation& compilation) {
  Graph& graph = compilation.graph;
  Lowering lowering(graph.inputs, compilation.program);
  for (const Graph::Node& node : graph.nodes) {
    RETURN_IF_ERROR(lowering.AddNode(node));
    compilation.plan.nodes.push_back(TitleOf(node) + (node.is_inserted ? " (inserted)" : ""));
  }
  if (graph.outputs.empty() && !graph.nodes.empty()) {
    graph.outputs = lowering.OutputsOf(static_cast<int>(graph.nodes.size()) - 1);
  }
  for (const Graph::Edge& edge : graph.outputs) {
    ASSIGN_OR_RETURN(const NodeInput output, lowering.Follow(edge));
    compilation.program.outputs.push_back(AsOutput(output.value, compilation.program));
    compilation.plan.outputs.push_back({output.desc});
  }
  return absl::OkStatus();
}

}  // namespace opkiln
