#include "kernels/ir/graph.h"

#include <algorithm>
#include <utility>

#include "kernels/ir/packing.h"

namespace opkiln {

int64_t Graph::Input::bytes() const {
  if (packing) return packing->elements() * SizeOf(desc.dtype);
  return room ? NumElements(room->ArrayOf(desc.shape)) * SizeOf(desc.dtype) : desc.bytes();
}

Graph Prune(Graph graph) {
  std::vector<bool> is_live(graph.nodes.size());
  const auto mark = [&](const Graph::Edge& edge) {
    if (edge.node) is_live[*edge.node] = true;
  };
  std::ranges::for_each(graph.outputs, mark);
  for (size_t i = is_live.size(); i-- > 0;) {
    if (is_live[i]) Graph::Node::ForEachEdge(graph.nodes[i], mark);
  }
  std::vector<int> numbers;
  const auto renumber = [&](Graph::Edge& edge) {
    if (edge.node) edge.node = numbers[*edge.node];
  };
  for (Graph::Node& node : std::exchange(graph.nodes, {})) {
    numbers.push_back(static_cast<int>(graph.nodes.size()));
    if (!is_live[numbers.size() - 1]) continue;
    Graph::Node::ForEachEdge(node, renumber);
    graph.nodes.push_back(std::move(node));
  }
  std::ranges::for_each(graph.outputs, renumber);
  return graph;
}

}  // namespace opkiln
