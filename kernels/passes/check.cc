#include "kernels/lower/lowering.h"
#include "kernels/passes/passes.h"

namespace opkiln {

absl::Status Check(Compilation& compilation) {
  Graph& graph = compilation.graph;
  Program& program = compilation.program;
  Plan& plan = compilation.plan();
  // Stages are slow to move, and most calls need no more than this.
  program.stages.reserve(48 + graph.inputs.size() + graph.nodes.size());
  Lowering lowering(graph, program, {.skips_margins = compilation.engine == Engine::kJit});
  plan.nodes.reserve(graph.nodes.size());
  for (const Graph::Node& node : graph.nodes) {
    const int64_t earlier_stages = std::ssize(program.stages);
    RETURN_IF_ERROR(lowering.AddNode(node));
    RETURN_IF_ERROR(compilation.Checkpoint(std::ssize(program.stages) - earlier_stages));
    plan.nodes.push_back(TitleOf(node) + (node.is_inserted ? " (inserted)" : ""));
  }
  if (graph.outputs.empty() && !graph.nodes.empty()) {
    graph.outputs = lowering.OutputsOf(static_cast<int>(graph.nodes.size()) - 1);
  }
  for (const Graph::Edge& edge : graph.outputs) {
    ASSIGN_OR_RETURN(const NodeInput output, lowering.Follow(edge));
    program.outputs.push_back(AsOutput(program, output.value.id()));
    plan.outputs.push_back({output.desc});
  }
  return absl::OkStatus();
}

}  // namespace opkiln
