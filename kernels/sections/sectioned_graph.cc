#include "kernels/sections/sectioned_graph.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/lower/lowering.h"

namespace opkiln {
namespace {

class SectionCutter {
 public:
  using Edge = Graph::Edge;

  SectionCutter(const Graph& graph, const Outline& outline, const std::vector<int>& nodes,
                Signatures& signatures)
      : graph_(graph), outline_(outline), nodes_(nodes), signatures_(signatures) {
    for (const Graph::Carry& carry : graph.carries) carried_to_[carry.output] = carry.input;
  }

  std::vector<Section> Cut() && {
    const std::vector<Ends> ends = FindEnds();
    std::vector<Section> sections;
    sections.reserve(ends.size());
    for (size_t i = 0; i < ends.size(); ++i)
      sections.push_back(SectionOf(outline_.sections[i], ends[i]));
    return sections;
  }

 private:
  // A section's outputs: what later sections read, and then these of the graph's outputs.
  struct Ends {
    std::vector<Edge> handed_on;
    std::vector<int> results;
  };

  static std::pair<int, int> KeyOf(const Edge& edge) {
    return {edge.node.value_or(-1), edge.index};
  }

  const Graph::Node& NodeAt(int position) const { return graph_.nodes[outline_.order[position]]; }

  std::vector<Ends> FindEnds() const {
    std::vector<int> section_of(graph_.nodes.size());
    std::vector<Ends> ends(outline_.sections.size());
    for (int i = 0; i < std::ssize(ends); ++i) {
      for (int at = outline_.sections[i].begin; at < outline_.sections[i].end; ++at) {
        section_of[outline_.order[at]] = i;
        Graph::Node::ForEachEdge(NodeAt(at), [&](const Edge& edge) {
          if (edge.node && section_of[*edge.node] != i)
            ends[section_of[*edge.node]].handed_on.push_back(edge);
        });
      }
    }
    const auto place = [&](const Edge& edge) {
      return std::pair(edge.node ? outline_.positions[*edge.node] : -1, edge.index);
    };
    for (int i = 0; i < std::ssize(graph_.outputs); ++i) {
      const std::optional<int>& node = graph_.outputs[i].node;
      (node ? ends[section_of[*node]] : ends.back()).results.push_back(i);
    }
    for (auto& [handed_on, results] : ends) {
      std::ranges::sort(handed_on, {}, place);
      handed_on.erase(std::ranges::unique(handed_on).begin(), handed_on.end());
      std::ranges::sort(results, {}, [&](int i) { return std::pair(place(graph_.outputs[i]), i); });
    }
    return ends;
  }

  Section SectionOf(const Outline::Section& part, const Ends& ends) {
    Section section{
        .repeats = part.repeats, .results = ends.results, .title = TitleOf(NodeAt(part.begin))};
    absl::flat_hash_map<int, int> inputs;
    // Those of its nodes in turn, and then those of its outputs.
    std::vector<std::optional<Edge>> edges;
    const auto add_edge = [&](const std::optional<Edge>& edge) {
      std::optional<Edge>& own = edges.emplace_back();
      if (!edge) return;
      if (edge->node && outline_.positions[*edge->node] >= part.begin) {
        own = {outline_.positions[*edge->node] - part.begin, edge->index};
        return;
      }
      const int value = edge->node ? values_.at(KeyOf(*edge)) : edge->index;
      const auto [input, is_new] = inputs.try_emplace(value, inputs.size());
      if (is_new) section.inputs.push_back(value);
      own = {.index = input->second};
    };
    std::vector<std::string> names;
    std::vector<int> key{part.end - part.begin, static_cast<int>(ends.handed_on.size()),
                         static_cast<int>(ends.results.size())};
    for (int at = part.begin; at < part.end; ++at) {
      std::ranges::for_each(NodeAt(at).inputs, add_edge);
      names.push_back(NodeAt(at).name);
      key.push_back(nodes_[outline_.order[at]]);
    }
    for (const Edge& edge : ends.handed_on) {
      add_edge(edge);
      values_.emplace(KeyOf(edge), graph_.inputs.size() + values_.size());
      section.hands_on_fixed.push_back(outline_.is_fixed[*edge.node]);
    }
    for (int result : ends.results) add_edge(graph_.outputs[result]);

    for (const std::optional<Edge>& edge : edges) {
      const auto [node, index] = KeyOf(edge.value_or(Edge{.index = -1}));
      key.insert(key.end(), {node, index});
    }
    std::vector<Graph::Carry> carries = CarriesOf(ends, inputs);
    for (const auto [output, input] : carries) key.insert(key.end(), {output, input});
    section.structure = signatures_.Of(key);
    section.names = std::make_shared<const std::vector<std::string>>(std::move(names));
    std::shared_ptr<const Graph>& graph = graphs_[section.structure];
    if (!graph) graph = GraphOf(part, edges, std::move(carries));
    section.graph = graph;
    return section;
  }

  // `inputs` has the section's own number for each value that it reads.
  std::vector<Graph::Carry> CarriesOf(const Ends& ends,
                                      const absl::flat_hash_map<int, int>& inputs) const {
    std::vector<Graph::Carry> carries;
    for (size_t i = 0; i < ends.results.size(); ++i) {
      const auto carried = carried_to_.find(ends.results[i]);
      const auto input = carried == carried_to_.end() ? inputs.end() : inputs.find(carried->second);
      if (input != inputs.end())
        carries.push_back({static_cast<int>(ends.handed_on.size() + i), input->second});
    }
    return carries;
  }

  std::shared_ptr<const Graph> GraphOf(const Outline::Section& part,
                                       const std::vector<std::optional<Edge>>& edges,
                                       std::vector<Graph::Carry> carries) const {
    Graph graph{.carries = std::move(carries)};
    auto edge = edges.begin();
    graph.nodes.reserve(part.end - part.begin);
    for (int at = part.begin; at < part.end; ++at) {
      Graph::Node& node = graph.nodes.emplace_back(NodeAt(at));
      node.name = absl::StrCat(at - part.begin);
      for (std::optional<Edge>& input : node.inputs) input = *edge++;
    }
    for (; edge != edges.end(); ++edge) graph.outputs.push_back(**edge);
    return std::make_shared<const Graph>(std::move(graph));
  }

  const Graph& graph_;
  const Outline& outline_;
  const std::vector<int>& nodes_;
  Signatures& signatures_;
  absl::flat_hash_map<int, int> carried_to_;
  // The number of each value that has been handed on.
  absl::flat_hash_map<std::pair<int, int>, int> values_;
  // By structure.
  absl::flat_hash_map<int, std::shared_ptr<const Graph>> graphs_;
};

}  // namespace

std::vector<Section> CutIntoSections(const Graph& graph, const Outline& outline,
                                     const std::vector<int>& nodes, Signatures& signatures) {
  return SectionCutter(graph, outline, nodes, signatures).Cut();
}

}  // namespace opkiln
