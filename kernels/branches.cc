#include "kernels/branches.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "kernels/shape_inference.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

using Edges = std::vector<Graph::Edge>;

// Adds the nodes of a call or a branch to `flat`, and gives its outputs there. `inputs` are edges
// of `flat` too. None if an If has no taken branch.
std::optional<Edges> AppendInlined(const Graph& part, const Edges& inputs,
                                   const Inference& inference, Graph& flat) {
  // For each node, its number in `flat`, or for an If the outputs of its branch.
  std::vector<std::variant<int, Edges>> places;
  const auto renumber = [&](Graph::Edge& edge) {
    if (!edge.node) {
      edge = inputs[edge.index];
    } else if (const Edges* outputs = std::get_if<Edges>(&places[*edge.node])) {
      edge = (*outputs)[edge.index];
    } else {
      edge.node = std::get<int>(places[*edge.node]);
    }
  };
  for (Graph::Node node : part.nodes) {
    Graph::Node::ForEachEdge(node, renumber);
    if (node.bodies.empty()) {
      places.emplace_back(static_cast<int>(flat.nodes.size()));
      flat.nodes.push_back(std::move(node));
      continue;
    }
    const auto taken = std::ranges::find_if(node.bodies, [&](const Graph::Body& body) {
      return inference.taken_branches.contains(body.graph.get());
    });
    if (taken == node.bodies.end()) return std::nullopt;
    std::optional<Edges> outputs =
        AppendInlined(taken->graph->Select({}, {}), taken->captures, inference, flat);
    if (!outputs) return std::nullopt;
    places.emplace_back(*std::move(outputs));
  }
  Edges outputs = part.outputs;
  std::ranges::for_each(outputs, renumber);
  return outputs;
}

}  // namespace

absl::StatusOr<bool> InlineBranches(const Composite& graph, Graph& call,
                                    const std::function<bool(int64_t work)>& keep_going) {
  if (std::ranges::all_of(call.nodes, [](const Graph::Node& node) { return node.bodies.empty(); }))
    return true;
  InferredTensors described;
  Edges inputs;
  for (const Graph::Input& input : call.inputs) {
    described.emplace_back(InferredTensor{input});
    inputs.push_back({.index = static_cast<int>(inputs.size())});
  }
  ASSIGN_OR_RETURN(const Inference inference,
                   InferShapes(graph, std::move(described), {.keep_going = keep_going}));
  Graph flat;
  std::optional<Edges> outputs = AppendInlined(call, inputs, inference, flat);
  if (!outputs) return false;
  call.nodes = std::move(flat.nodes);
  call.outputs = *std::move(outputs);
  return true;
}

}  // namespace opkiln
