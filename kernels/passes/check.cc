#include "kernels/lower/lowering.h"
#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

// The elements of an output if they are known, unless it only renames an input.
std::optional<Buffer> ConstantOf(ConstantEvaluator& constants, const Program& program, int id) {
  if (program.IsGiven(id) || constants.ObstacleTo(id) != ConstantEvaluator::Obstacle::kNone) {
    return std::nullopt;
  }
  const std::variant<Buffer, Fault> result = constants.Compute(id);
  const Buffer* values = std::get_if<Buffer>(&result);
  return values != nullptr ? std::optional(*values) : std::nullopt;
}

}  // namespace

absl::Status Check(Compilation& compilation) {
  Graph& graph = compilation.graph;
  Program& program = compilation.program;
  Plan& plan = compilation.plan();
  // Stages are slow to move, and most calls need no more than this.
  program.stages.reserve(48 + graph.inputs.size() + graph.nodes.size());
  Lowering lowering(graph, program, compilation.target());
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
  ConstantEvaluator constants(program, compilation.folding_budget);
  std::vector<bool> is_carried(graph.outputs.size());
  for (const Graph::Carry& carry : graph.carries) is_carried[carry.output] = true;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    ASSIGN_OR_RETURN(const NodeInput output, lowering.Follow(graph.outputs[i]));
    const auto grown = is_carried[i] ? lowering.TakeGrown(output.value) : std::nullopt;
    const int id = AsOutput(program, grown ? grown->array : output.value.id());
    const bool is_handed_on = i < compilation.handed_on.size();
    if (auto contents = is_handed_on ? ConstantOf(constants, program, id) : std::nullopt) {
      compilation.handed_on[i] = {output.desc, std::move(contents)};
      continue;
    }
    program.outputs.push_back(id);
    plan.outputs.push_back({.desc = output.desc, .room = grown ? grown->room : std::nullopt});
  }
  compilation.lowered_stages = std::ssize(program.stages);
  return absl::OkStatus();
}

}  // namespace opkiln
