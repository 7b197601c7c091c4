#include "kernels/lower/strided_inputs.h"

#include <cstdlib>
#include <iterator>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace opkiln {

void ReadThroughViews(const std::map<int, Window>& views, Graph& graph) {
  if (views.empty()) return;
  const auto list = [](const Shape& sizes) { return std::vector(sizes.begin(), sizes.end()); };
  std::vector<Graph::Node> added;
  absl::flat_hash_map<int, int> node_of_input;
  for (const auto& [input, view] : views) {
    Shape& shape = graph.inputs[input].desc.shape;
    node_of_input[input] = static_cast<int>(added.size());
    added.push_back({.op = "Slice.strided",
                     .inputs = {Graph::Edge{.index = input}},
                     .attributes = {{"shape", list(shape)},
                                    {"strides", list(view.strides)},
                                    {"offset", view.offset}},
                     .is_inserted = true});
    int64_t span = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      span += (shape[axis] - 1) * std::abs(view.strides[axis]);
    }
    shape = {span};
  }
  const auto renumber = [&](Graph::Edge& edge) {
    if (edge.node) {
      *edge.node += static_cast<int>(added.size());
    } else if (const auto found = node_of_input.find(edge.index); found != node_of_input.end()) {
      edge = {found->second, 0};
    }
  };
  for (Graph::Node& node : graph.nodes) Graph::Node::ForEachEdge(node, renumber);
  for (Graph::Edge& edge : graph.outputs) renumber(edge);
  graph.nodes.insert(graph.nodes.begin(), std::make_move_iterator(added.begin()),
                     std::make_move_iterator(added.end()));
}

}  // namespace opkiln
