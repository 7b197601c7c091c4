#include "kernels/lower/shape_inputs.h"

#include "kernels/ops/registry.h"

namespace opkiln {

bool ReadsOnlyDescription(const Graph::Node& node, size_t input) {
  return node.op == "Shape" || node.op == "Size" || (node.op == "CastLike" && input == 1);
}

void MarkShapeInputs(Composite& graph) {
  const std::vector<bool> decide =
      InputsThatDecideShapes(graph.nodes, graph.inputs.size() + graph.weights.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) graph.inputs[i].decides_shape = decide[i];
}

std::vector<bool> InputsThatDecideShapes(const std::vector<Graph::Node>& nodes, size_t inputs) {
  std::vector<bool> input_decides(inputs);
  std::vector<bool> node_decides(nodes.size());
  for (size_t number = nodes.size(); number-- > 0;) {
    const Graph::Node& node = nodes[number];
    const Operator& op = *OperatorOrNull(node.op);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const InputDef* def = op.InputAt(i);
      const bool decides = (def != nullptr && def->role == InputRole::kDecidesShape) ||
                           (node_decides[number] && !ReadsOnlyDescription(node, i));
      const std::optional<Graph::Edge>& edge = node.inputs[i];
      if (!decides || !edge) continue;
      (edge->node ? node_decides[*edge->node] : input_decides[edge->index]) = true;
    }
  }
  return input_decides;
}

}  // namespace opkiln
