#include "kernels/sections/sections.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "kernels/lower/lowering.h"
#include "kernels/lower/shape_inputs.h"
#include "kernels/runtime/kernel_step.h"
#include "kernels/sections/linker.h"
#include "kernels/sections/outline.h"
#include "kernels/sections/signatures.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

using Edge = Graph::Edge;

absl::Status BetterWhole() { return absl::AbortedError("the graph is better planned whole"); }

class SectionPlanner {
 public:
  SectionPlanner(const Compilation& whole, absl::FunctionRef<absl::Status(Compilation&)> run_passes)
      : whole_(whole), graph_(whole.graph), run_passes_(run_passes), linker_(graph_.inputs) {}

  absl::StatusOr<Executable> Run(std::string* listing) && {
    RETURN_IF_ERROR(Cut());
    for (size_t i = 0; i < outline_.sections.size(); ++i) {
      const Outline::Section& section = outline_.sections[i];
      RETURN_IF_ERROR(whole_.Checkpoint(section.end - section.begin));
      ASSIGN_OR_RETURN(const int plan, AddSection(section, ends_[i]));
      if (listing == nullptr) continue;
      absl::StrAppend(listing, "section ", i, ": ", section.end - section.begin, " nodes, from ",
                      TitleOf(NodeAt(section.begin)), ", by plan ", plan, "\n");
    }
    std::optional<Executable> executable = std::move(linker_).Finish(std::move(results_));
    if (!executable) return BetterWhole();
    return *std::move(executable);
  }

 private:
  // An input of the graph, or a value that a section hands on.
  struct Tensor {
    Graph::Input input;
    int buffer = 0;
    // Whether a section that repeats does without its contents. Layers differ in their biases.
    bool is_opaque = false;
    // Of what such a section sees.
    int signature = 0;

    Graph::Input Seen(bool repeats) const {
      return {input.desc, repeats && is_opaque ? std::nullopt : input.contents, input.is_resident};
    }
  };

  // A section's outputs: what later sections read, and then these of the graph's outputs.
  struct Ends {
    std::vector<Edge> handed_on;
    std::vector<int> results;
  };

  // A section as a graph of its own.
  struct Subgraph {
    // The positions of its inputs among `tensors_`.
    std::vector<int> inputs;
    // Those of its nodes in turn, and then those of its outputs.
    std::vector<std::optional<Edge>> edges;
  };

  // What sections with one plan share.
  struct Planned {
    int number = 0;
    int64_t stages = 0;
    // For each value that it hands on: the tensor if that is a constant, and so is no output.
    std::vector<std::optional<int>> constants;
    std::shared_ptr<const BufferAssignment> memory;
  };

  static std::pair<int, int> KeyOf(const Edge& edge) {
    return {edge.node.value_or(-1), edge.index};
  }
  const Graph::Node& NodeAt(int position) const { return graph_.nodes[outline_.order[position]]; }

  int AddTensor(Graph::Input input, int buffer, bool is_opaque = false) {
    Tensor& tensor = tensors_.emplace_back(Tensor{std::move(input), buffer, is_opaque});
    tensor.signature = signatures_.Of(tensor.Seen(/*repeats=*/true));
    return static_cast<int>(tensors_.size()) - 1;
  }

  absl::Status Cut() {
    for (const Graph::Node& node : graph_.nodes) {
      RETURN_IF_ERROR(whole_.Checkpoint(1));
      node_signatures_.push_back(signatures_.Of(node));
    }
    const std::vector<bool> decides = InputsThatDecideShapes(graph_.nodes, graph_.inputs.size());
    std::vector<int> input_signatures;
    tensors_.reserve(graph_.inputs.size());
    for (int i = 0; i < std::ssize(graph_.inputs); ++i) {
      const int64_t elements = graph_.inputs[i].desc.elements();
      AddTensor(graph_.inputs[i], i, elements > (decides[i] ? kLargestFolded : 1));
      input_signatures.push_back(tensors_.back().signature);
    }
    outline_ = OutlineOf(graph_, node_signatures_, input_signatures);
    if (outline_.sections.size() < 2) return BetterWhole();
    FindEnds();
    const auto is_bypassed = [&](const Edge& edge) {
      return MayBeBypassed(graph_, graph_.nodes[*edge.node]);
    };
    for (const Ends& ends : ends_) {
      if (std::ranges::any_of(ends.handed_on, is_bypassed)) return BetterWhole();
    }
    return absl::OkStatus();
  }

  void FindEnds() {
    std::vector<int> section_of(graph_.nodes.size());
    ends_.resize(outline_.sections.size());
    for (int i = 0; i < std::ssize(ends_); ++i) {
      for (int at = outline_.sections[i].begin; at < outline_.sections[i].end; ++at) {
        section_of[outline_.order[at]] = i;
        Graph::Node::ForEachEdge(NodeAt(at), [&](const Edge& edge) {
          if (edge.node && section_of[*edge.node] != i)
            ends_[section_of[*edge.node]].handed_on.push_back(edge);
        });
      }
    }
    const auto place = [&](const Edge& edge) {
      return std::pair(edge.node ? outline_.positions[*edge.node] : -1, edge.index);
    };
    results_.resize(graph_.outputs.size());
    for (int i = 0; i < std::ssize(results_); ++i) {
      const std::optional<int>& node = graph_.outputs[i].node;
      (node ? ends_[section_of[*node]] : ends_.back()).results.push_back(i);
    }
    for (auto& [handed_on, results] : ends_) {
      std::ranges::sort(handed_on, {}, place);
      handed_on.erase(std::ranges::unique(handed_on).begin(), handed_on.end());
      std::ranges::sort(results, {}, [&](int i) { return place(graph_.outputs[i]); });
    }
  }

  Subgraph SubgraphOf(const Outline::Section& section, const Ends& ends) const {
    Subgraph subgraph;
    absl::flat_hash_map<int, int> inputs;
    const auto renumbered = [&](const std::optional<Edge>& edge) -> std::optional<Edge> {
      if (!edge) return std::nullopt;
      if (edge->node && outline_.positions[*edge->node] >= section.begin) {
        return Edge{outline_.positions[*edge->node] - section.begin, edge->index};
      }
      const int tensor = edge->node ? handed_on_.at(KeyOf(*edge)) : edge->index;
      const auto [input, is_new] = inputs.try_emplace(tensor, inputs.size());
      if (is_new) subgraph.inputs.push_back(tensor);
      return Edge{.index = input->second};
    };
    for (int at = section.begin; at < section.end; ++at) {
      std::ranges::transform(NodeAt(at).inputs, std::back_inserter(subgraph.edges), renumbered);
    }
    std::ranges::transform(ends.handed_on, std::back_inserter(subgraph.edges), renumbered);
    for (int result : ends.results) subgraph.edges.push_back(renumbered(graph_.outputs[result]));
    return subgraph;
  }

  // Says all that Plan reads of a section that repeats.
  std::vector<int> PlanKeyOf(const Outline::Section& section, const Ends& ends,
                             const Subgraph& subgraph) const {
    std::vector<int> key{section.end - section.begin, static_cast<int>(subgraph.inputs.size()),
                         static_cast<int>(ends.handed_on.size())};
    for (int at = section.begin; at < section.end; ++at) {
      key.push_back(node_signatures_[outline_.order[at]]);
    }
    for (int tensor : subgraph.inputs) key.push_back(tensors_[tensor].signature);
    for (const std::optional<Edge>& edge : subgraph.edges) {
      const auto [node, index] = KeyOf(edge.value_or(Edge{.index = -1}));
      key.push_back(node);
      key.push_back(index);
    }
    return key;
  }

  absl::StatusOr<Planned> Plan(const Outline::Section& section, const Ends& ends,
                               const Subgraph& subgraph) {
    Compilation compilation{{}, whole_.soc, whole_.engine, whole_.multiplier, whole_.keep_going};
    Graph& graph = compilation.graph;
    for (int tensor : subgraph.inputs)
      graph.inputs.push_back(tensors_[tensor].Seen(section.repeats));
    auto edge = subgraph.edges.begin();
    graph.nodes.reserve(section.end - section.begin);
    for (int at = section.begin; at < section.end; ++at) {
      Graph::Node& node = graph.nodes.emplace_back(NodeAt(at));
      node.name = absl::StrCat(at - section.begin);
      for (std::optional<Edge>& input : node.inputs) input = *edge++;
    }
    for (; edge != subgraph.edges.end(); ++edge) graph.outputs.push_back(**edge);
    if (graph.outputs.empty()) return BetterWhole();
    compilation.folding_budget = folding_budget_;
    compilation.handed_on.resize(ends.handed_on.size());
    RETURN_IF_ERROR(run_passes_(compilation));
    folding_budget_ = compilation.folding_budget;
    // A tensor that leaves its blocks for a cut would be read in another order, and more slowly.
    for (size_t i = 0; i < ends.handed_on.size(); ++i) {
      const std::optional<int>& last = graph.outputs[i].node;
      if (last && graph.nodes[*last].is_inserted && graph.nodes[*last].op == "TransData") {
        return BetterWhole();
      }
    }

    Executable executable =
        ToExecutable(std::make_shared<const jit::Plan>(std::move(compilation.jit)));
    Planned planned{.stages = compilation.lowered_stages, .memory = executable.memory};
    planned.number = linker_.AddShared(std::move(executable));
    for (std::optional<Graph::Input>& constant : compilation.handed_on) {
      std::optional<int>& tensor = planned.constants.emplace_back();
      if (constant) tensor = AddTensor(*constant, linker_.AddConstant(*constant->contents));
    }
    return planned;
  }

  absl::StatusOr<Planned> SharedPlan(const Outline::Section& section, const Ends& ends,
                                     const Subgraph& subgraph) {
    const auto [entry, is_new] = plans_.try_emplace(PlanKeyOf(section, ends, subgraph));
    if (is_new) {
      ASSIGN_OR_RETURN(entry->second, Plan(section, ends, subgraph));
    }
    return entry->second;
  }

  // Gives the number of its plan.
  absl::StatusOr<int> AddSection(const Outline::Section& section, const Ends& ends) {
    const Subgraph subgraph = SubgraphOf(section, ends);
    ASSIGN_OR_RETURN(const Planned planned, section.repeats ? SharedPlan(section, ends, subgraph)
                                                            : Plan(section, ends, subgraph));
    stages_ += planned.stages;
    if (std::cmp_greater(stages_, MostStages(graph_))) return BetterWhole();

    std::vector<int> inputs = subgraph.inputs;
    for (int& input : inputs) input = tensors_[input].buffer;
    std::vector<std::string> names;
    names.reserve(section.end - section.begin);
    for (int at = section.begin; at < section.end; ++at) names.push_back(NodeAt(at).name);
    const std::vector<int> buffers = linker_.AddSection(planned.number, inputs, std::move(names));
    RETURN_IF_ERROR(HandOn(planned, ends, subgraph, buffers));
    return planned.number;
  }

  // Notes where a section has left its outputs.
  absl::Status HandOn(const Planned& planned, const Ends& ends, const Subgraph& subgraph,
                      const std::vector<int>& buffers) {
    const std::vector<BufferAssignment::Output>& outputs = planned.memory->outputs;
    size_t next = 0;
    for (size_t i = 0; i < ends.handed_on.size(); ++i) {
      int& tensor = handed_on_[KeyOf(ends.handed_on[i])];
      if (planned.constants[i]) {
        tensor = *planned.constants[i];
        continue;
      }
      const auto& [desc, own] = outputs[next];
      const int buffer = buffers[next++];
      if (own < planned.memory->inputs) {
        const Tensor& renamed = tensors_[subgraph.inputs[own]];
        tensor = AddTensor({desc, renamed.input.contents, renamed.input.is_resident}, buffer,
                           renamed.is_opaque);
        continue;
      }
      // Its readers would not know that they can keep what they make of it.
      if (outline_.is_fixed[*ends.handed_on[i].node]) return BetterWhole();
      tensor = AddTensor({desc}, buffer);
    }
    for (int result : ends.results) {
      results_[result] = {outputs[next].desc, buffers[next]};
      ++next;
    }
    return absl::OkStatus();
  }

  const Compilation& whole_;
  const Graph& graph_;
  const absl::FunctionRef<absl::Status(Compilation&)> run_passes_;
  Signatures signatures_;
  std::vector<int> node_signatures_;
  Outline outline_;
  std::vector<Ends> ends_;
  // The graph's inputs come first.
  std::vector<Tensor> tensors_;
  absl::flat_hash_map<std::pair<int, int>, int> handed_on_;
  absl::flat_hash_map<std::vector<int>, Planned> plans_;
  // The limits of one plan hold for all sections together.
  int64_t folding_budget_ = kFoldingBudget;
  int64_t stages_ = 0;
  Linker linker_;
  std::vector<BufferAssignment::Output> results_;
};

}  // namespace

absl::StatusOr<std::optional<Executable>> PlanInSections(
    const Compilation& whole, absl::FunctionRef<absl::Status(Compilation&)> run_passes,
    std::string* listing) {
  const auto is_valid = [](const Graph::Input& input) { return Validate(input.desc).ok(); };
  if (whole.graph.nodes.size() < kFewestOutlinedNodes ||
      !std::ranges::all_of(whole.graph.inputs, is_valid)) {
    return std::nullopt;
  }
  absl::StatusOr<Executable> executable = SectionPlanner(whole, run_passes).Run(listing);
  if (absl::IsCancelled(executable.status())) return executable.status();
  // A fault is left for the whole plan to report, since a section knows its nodes only by number.
  return executable.ok() ? std::optional(*std::move(executable)) : std::nullopt;
}

}  // namespace opkiln
