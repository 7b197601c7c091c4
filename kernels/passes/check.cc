#include "kernels/passes/lowering.h"
#include "kernels/passes/passes.h"

namespace opkiln {

absl::Status Check(Compilation& compilation) {
  Graph& graph = compilation.graph;
  // Stages are slow to move, and most operators need no more than this.
  constexpr size_t kUsualStages = 48;
  compilation.program.stages.reserve(kUsualStages);
  const dsl::Target host{compilation.multiplier, /*skips_margins=*/true};
  Lowering lowering(graph.inputs, compilation.program,
                    compilation.engine == Engine::kJit ? host : dsl::Target());
  for (const Graph::Node& node : graph.nodes) {
    RETURN_IF_ERROR(lowering.AddNode(node));
    compilation.plan.nodes.push_back(TitleOf(node) + (node.is_inserted ? " (inserted)" : ""));
  }
  if (graph.outputs.empty() && !graph.nodes.empty()) {
    graph.outputs = lowering.OutputsOf(static_cast<int>(graph.nodes.size()) - 1);
  }
  for (const Graph::Edge& edge : graph.outputs) {
    ASSIGN_OR_RETURN(const NodeInput output, lowering.Follow(edge));
    compilation.program.outputs.push_back(AsOutput(compilation.program, output.value.id()));
    compilation.plan.outputs.push_back({output.desc});
  }
  return absl::OkStatus();
}

}  // namespace opkiln
