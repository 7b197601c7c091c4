#include "kernels/flow/cut.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "kernels/lower/bind.h"
#include "kernels/lower/lowering.h"
#include "kernels/lower/shape_inputs.h"
#include "kernels/ops/registry.h"

namespace opkiln {
namespace {

using Edge = Graph::Edge;
using EdgeKey = std::pair<int, int>;

EdgeKey KeyOf(const Edge& edge) { return {edge.node.value_or(-1), edge.index}; }

// Each segment gets its own copy of such a node, so that its definitions see the numbers.
bool IsSmallConstant(const Graph::Node& node) {
  constexpr int64_t kMostBytes = 512;
  if (node.op != "Constant" || node.attributes.size() != 1 || !node.inputs.empty()) return false;
  const Attribute& value = node.attributes.begin()->second;
  const auto* tensor = std::get_if<TensorValue>(&value);
  return tensor != nullptr ? tensor->desc.bytes() <= kMostBytes
                           : ToString(value).size() <= kMostBytes;
}

// Says which edges must cross from one step to a later one.
class Boundaries {
 public:
  Boundaries(const std::vector<Graph::Node>& nodes, Cuts cuts) {
    for (const Graph::Node& node : nodes) {
      const Operator* op = operators_.emplace_back(OperatorOrNull(node.op));
      bool needs_run = op == nullptr || op->multiplies || op->run ||
                       (cuts == Cuts::kEverywhere && node.op != "Constant");
      for (size_t i = 0; i < node.inputs.size() && !needs_run; ++i) {
        needs_run =
            NeedsRun(node.inputs[i]) && !DecidesShape(*op, i) && !ReadsOnlyDescription(node, i);
      }
      needs_run_.push_back(needs_run);
    }
  }

  // Whether the node is a step of its own, as an external operator's is too.
  bool IsOnHost(size_t node) const { return operators_[node] == nullptr || operators_[node]->run; }
  // Whether a compiled node's input, which is `edge`, must exist before the node is planned.
  bool Separates(size_t node, size_t input, const std::optional<Edge>& edge) const {
    return ShapeNeedsRun(node, input, edge) || (NeedsRun(edge) && IsOnHost(*edge->node));
  }
  // Whether that input decides a shape, and planning cannot know its values.
  bool ShapeNeedsRun(size_t node, size_t input, const std::optional<Edge>& edge) const {
    return NeedsRun(edge) && operators_[node] != nullptr && DecidesShape(*operators_[node], input);
  }
  bool NeedsRun(const std::optional<Edge>& edge) const {
    return edge && edge->node && needs_run_[*edge->node];
  }

 private:
  static bool DecidesShape(const Operator& op, size_t input) {
    const InputDef* def = op.InputAt(input);
    return def != nullptr && def->role == InputRole::kDecidesShape;
  }

  // Null for an external operator.
  std::vector<const Operator*> operators_;
  // Whether planning cannot know a node's values.
  std::vector<bool> needs_run_;
};

// An Identity may pass on a sequence or an optional, which no segment can hold.
void BypassIdentities(Graph& graph) {
  const auto bypass = [&](Edge& edge) {
    if (!edge.node || edge.index != 0) return;
    const Graph::Node& node = graph.nodes[*edge.node];
    if (node.op == "Identity" && node.inputs.size() == 1 && node.inputs[0] && !node.out_dtype &&
        node.attributes.empty()) {
      edge = *node.inputs[0];
    }
  };
  for (Graph::Node& node : graph.nodes) Graph::Node::ForEachEdge(node, bypass);
  std::ranges::for_each(graph.outputs, bypass);
}

void MarkLastReads(Flow& flow) {
  std::vector<bool> is_read_later(flow.values);
  const auto mark = [&](Flow::Read& read) {
    read.is_last = !is_read_later[read.value];
    is_read_later[read.value] = true;
  };
  const auto mark_all = [&](std::vector<Flow::Read>& reads) {
    for (size_t i = reads.size(); i-- > 0;) mark(reads[i]);
  };
  mark_all(flow.outputs);
  for (size_t number = flow.steps.size(); number-- > 0;) {
    Flow::Step& step = flow.steps[number];
    mark_all(step.captures);
    for (size_t i = step.reads.size(); i-- > 0;) {
      if (step.reads[i]) mark(*step.reads[i]);
    }
  }
}

// An output that nothing reads repeats one that is read, so that its own work is skipped.
std::vector<int> PicksOfBranch(const Composite& branch, const Flow::Step& step) {
  const auto is_read = [&](size_t i) { return i < step.writes.size() && step.writes[i]; };
  std::vector<int> picks(branch.outputs.size());
  if (step.writes.size() > picks.size() || step.out_dtype) return {};
  const int last = static_cast<int>(step.writes.size()) - 1;
  for (int i = 0; i < std::ssize(picks); ++i) picks[i] = is_read(i) ? i : last;
  return picks;
}

// A phase is a segment, and then the host operators that need no later one. Phases are counted
// back from the outputs, and built in that order, so a node's readers are known before it is.
class Cutter {
 public:
  Cutter(const Composite& graph, Graph call, Cuts cuts)
      : graph_(graph),
        call_(std::move(call)),
        boundaries_(call_.nodes, cuts),
        wanted_(call_.nodes.size()) {
    flow_.values = static_cast<int>(graph.inputs.size() + graph.weights.size());
  }

  absl::StatusOr<Flow> Cut() && {
    for (const Edge& edge : call_.outputs) flow_.outputs.push_back(Read(edge));
    for (const std::vector<int>& phase : Phases()) {
      for (int node : HostNodes(phase)) RETURN_IF_ERROR(AddHostStep(node));
      AddSegment(phase);
    }
    std::ranges::reverse(flow_.steps);
    MarkLastReads(flow_);
    return std::move(flow_);
  }

 private:
  // The nodes of each phase, the last first.
  std::vector<std::vector<int>> Phases() {
    phase_of_.assign(call_.nodes.size(), -1);
    const auto needed_by = [&](const Edge& edge, int phase) {
      if (edge.node) phase_of_[*edge.node] = std::max(phase_of_[*edge.node], phase);
    };
    for (const Edge& edge : call_.outputs) needed_by(edge, 0);
    std::vector<std::vector<int>> phases;
    for (int number = static_cast<int>(call_.nodes.size()) - 1; number >= 0; --number) {
      const int phase = phase_of_[number];
      if (phase < 0) continue;
      const Graph::Node& node = call_.nodes[number];
      Graph::Node::ForEachEdge(node, [&](const Edge& edge) { needed_by(edge, phase); });
      for (size_t i = 0; i < node.inputs.size() && !boundaries_.IsOnHost(number); ++i) {
        if (boundaries_.Separates(number, i, node.inputs[i])) needed_by(*node.inputs[i], phase + 1);
      }
      phases.resize(std::max<size_t>(phases.size(), phase + 1));
      phases[phase].push_back(number);
    }
    return phases;
  }

  // Those of a phase, the last first. A sequence changes as late as it can: once all others have
  // read it, that takes no copy.
  std::vector<int> HostNodes(const std::vector<int>& phase) const {
    std::vector<int> changes;
    std::vector<int> others;
    absl::flat_hash_set<int> is_read;
    for (int number : phase) {
      if (!boundaries_.IsOnHost(number)) continue;
      const Graph::Node& node = call_.nodes[number];
      const bool is_change = node.op == "SequenceInsert" || node.op == "SequenceErase";
      if (is_change && !is_read.contains(number)) {
        changes.push_back(number);
        continue;
      }
      others.push_back(number);
      Graph::Node::ForEachEdge(node, [&](const Edge& edge) { is_read.insert(KeyOf(edge).first); });
    }
    changes.insert(changes.end(), others.begin(), others.end());
    return changes;
  }

  // The step that makes the edge will write the value.
  Flow::Read Read(const Edge& edge) {
    if (!edge.node) return {edge.index};
    std::vector<std::optional<int>>& outputs = wanted_[*edge.node];
    outputs.resize(std::max<size_t>(outputs.size(), edge.index + 1));
    if (!outputs[edge.index]) outputs[edge.index] = flow_.values++;
    return {*outputs[edge.index]};
  }

  absl::Status AddHostStep(int number) {
    const Graph::Node& node = call_.nodes[number];
    Flow::Step step{
        .op = OperatorOrNull(node.op), .title = TitleOf(node), .out_dtype = node.out_dtype};
    if (step.op == nullptr) {
      step.external = node;
    } else {
      absl::StatusOr<NodeAttributes> attributes = BindAttributes(*step.op, node);
      if (!attributes.ok()) return WithContext(step.title, attributes.status());
      step.attributes = *std::move(attributes);
    }
    step.writes = wanted_[number];
    for (const std::optional<Edge>& edge : node.inputs) {
      step.reads.push_back(edge ? std::optional(Read(*edge)) : std::nullopt);
    }
    absl::flat_hash_map<EdgeKey, int> positions;
    for (const auto& [name, graph, captures] : node.bodies) {
      const std::vector<int> picks =
          node.op == "If" ? PicksOfBranch(*graph, step) : std::vector<int>();
      auto flow = opkiln::Cut(*graph, graph->Select(picks, {}), Cuts::kWhereNeeded);
      if (!flow.ok()) return WithContext(step.title, flow.status());
      Flow::Body& body = step.bodies.emplace_back(name, graph, *std::move(flow));
      for (const Edge& edge : captures) {
        const auto [position, is_new] = positions.emplace(KeyOf(edge), step.captures.size());
        if (is_new) step.captures.push_back(Read(edge));
        body.captures.push_back(position->second);
      }
    }
    flow_.steps.push_back(std::move(step));
    return absl::OkStatus();
  }

  bool IsWeight(const Edge& edge) const {
    return !edge.node && edge.index >= std::ssize(graph_.inputs);
  }

  std::string NameOf(const Edge& edge) const {
    if (edge.node) return call_.nodes[*edge.node].name;
    return IsWeight(edge) ? graph_.weights[edge.index - graph_.inputs.size()]
                          : graph_.inputs[edge.index].name;
  }

  // The compiled nodes of a phase in their order, after the small constants that they read.
  std::vector<int> NodesOfSegment(const std::vector<int>& phase) const {
    std::vector<int> nodes;
    for (int number : phase) {
      const Graph::Node& node = call_.nodes[number];
      if (boundaries_.IsOnHost(number) || (IsSmallConstant(node) && wanted_[number].empty()))
        continue;
      nodes.push_back(number);
      Graph::Node::ForEachEdge(node, [&](const Edge& edge) {
        if (edge.node && IsSmallConstant(call_.nodes[*edge.node])) nodes.push_back(*edge.node);
      });
    }
    std::ranges::sort(nodes);
    nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
    return nodes;
  }

  // Makes an input or a weight of each edge that comes from outside the nodes, and gives their
  // positions. `places` has the nodes.
  absl::flat_hash_map<EdgeKey, int> AddInputs(const std::vector<int>& nodes,
                                              const absl::flat_hash_map<int, int>& places,
                                              Composite& segment, Flow::Step& step) {
    absl::flat_hash_map<EdgeKey, int> inputs;
    for (bool weights : {false, true}) {
      const auto add_input = [&](const Edge& edge) {
        if (IsWeight(edge) != weights || (edge.node && places.contains(*edge.node))) return;
        if (!inputs.emplace(KeyOf(edge), inputs.size()).second) return;
        step.reads.emplace_back(Read(edge));
        if (weights) {
          segment.weights.push_back(NameOf(edge));
        } else {
          segment.inputs.push_back({{NameOf(edge)}});
        }
      };
      for (int number : nodes) Graph::Node::ForEachEdge(call_.nodes[number], add_input);
    }
    return inputs;
  }

  void AddSegment(const std::vector<int>& phase) {
    const std::vector<int> nodes = NodesOfSegment(phase);
    if (nodes.empty()) return;
    absl::flat_hash_map<int, int> places;
    for (int number : nodes) places.emplace(number, places.size());
    // The hash stands for the segment in the keys of plans, and no other in this process has it.
    static std::atomic<int64_t> segments = 0;
    Composite segment{.hash = absl::StrCat(graph_.hash, "/", segments++)};
    Flow::Step step;
    absl::flat_hash_map<EdgeKey, int> inputs = AddInputs(nodes, places, segment, step);
    for (int number : nodes) {
      Graph::Node::ForEachEdge(segment.nodes.emplace_back(call_.nodes[number]), [&](Edge& edge) {
        const auto place = places.find(edge.node.value_or(-1));
        edge = place != places.end() ? Edge{place->second, edge.index}
                                     : Edge{.index = inputs[KeyOf(edge)]};
      });
      if (phase_of_[number] != phase_of_[phase.front()]) continue;
      for (int output = 0; output < std::ssize(wanted_[number]); ++output) {
        if (!wanted_[number][output]) continue;
        segment.outputs.push_back({{call_.nodes[number].name}, {places[number], output}});
        step.writes.push_back(wanted_[number][output]);
      }
    }
    MarkShapeInputs(segment);
    step.segment = std::make_shared<const Composite>(std::move(segment));
    flow_.steps.push_back(std::move(step));
  }

  const Composite& graph_;
  const Graph call_;
  const Boundaries boundaries_;
  std::vector<int> phase_of_;
  // For each node, the values of those outputs that other steps read.
  std::vector<std::vector<std::optional<int>>> wanted_;
  Flow flow_;
};

// Whether planning can put a branch in the node's place. `is_known` says which edges have values
// that follow from shapes, constants and weights alone.
bool IsFoldableIf(const Graph::Node& node, absl::FunctionRef<bool(const Edge&)> is_known) {
  if (node.op != "If" || node.out_dtype || !CheckNode(*OperatorOrNull(node.op), node).ok() ||
      !is_known(*node.inputs.front())) {
    return false;
  }
  return std::ranges::all_of(node.bodies, [&](const Graph::Body& body) {
    const Composite& branch = *body.graph;
    const size_t inputs = branch.inputs.size() + branch.weights.size();
    if (inputs != body.captures.size() || std::ssize(branch.outputs) < node.outputs ||
        IsDynamic(branch)) {
      return false;
    }
    const std::vector<bool> decide = InputsThatDecideShapes(branch.nodes, inputs);
    for (size_t i = 0; i < inputs; ++i) {
      if (decide[i] && !is_known(body.captures[i])) return false;
    }
    return true;
  });
}

}  // namespace

bool IsDynamic(const Composite& graph) {
  const auto is_no_tensor = [](const Composite::Declared& declared) {
    return declared.is_sequence || declared.is_optional;
  };
  if (std::ranges::any_of(graph.inputs, is_no_tensor)) return true;
  if (std::ranges::any_of(graph.outputs, is_no_tensor)) return true;
  const Boundaries boundaries(graph.nodes, Cuts::kWhereNeeded);
  std::vector<bool> reads_input_values(graph.nodes.size());
  const auto is_known = [&](const Edge& edge) {
    if (!edge.node) return edge.index >= std::ssize(graph.inputs);
    return !reads_input_values[*edge.node] && !boundaries.NeedsRun(edge);
  };
  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    const Graph::Node& node = graph.nodes[number];
    if (boundaries.IsOnHost(number) && !IsFoldableIf(node, is_known)) return true;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (boundaries.ShapeNeedsRun(number, i, node.inputs[i])) return true;
      if (node.inputs[i] && !is_known(*node.inputs[i]) && !ReadsOnlyDescription(node, i))
        reads_input_values[number] = true;
    }
  }
  return false;
}

absl::StatusOr<std::shared_ptr<const Flow>> Cut(const Composite& graph, Graph call, Cuts cuts) {
  BypassIdentities(call);
  ASSIGN_OR_RETURN(Flow flow, Cutter(graph, std::move(call), cuts).Cut());
  return std::make_shared<const Flow>(std::move(flow));
}

}  // namespace opkiln
