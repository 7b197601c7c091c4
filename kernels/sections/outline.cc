#include "kernels/sections/outline.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "kernels/ops/registry.h"

namespace opkiln {
namespace {

// A cut may cost a trip through memory that fusion would have saved, so cuts are this far apart.
constexpr int kShortestSection = 32;
constexpr int kFewestRepeats = 3;
// A longer stretch that does not repeat is cut into sections of one or two times `kPlainSection`.
constexpr int kLongestUncut = 2048;
constexpr int kPlainSection = 256;
// The search for periods compares this many nodes for each that the graph has, and no more.
constexpr int64_t kComparisonsForEachNode = 16;

class Outliner {
 public:
  Outliner(const Graph& graph, absl::Span<const int> nodes, absl::Span<const int> inputs)
      : graph_(graph),
        nodes_(nodes),
        inputs_(inputs),
        count_(static_cast<int>(graph.nodes.size())) {
    ops_.reserve(count_);
    for (const Graph::Node& node : graph.nodes) ops_.push_back(OperatorOrNull(node.op));
    Order();
    CountCrossings();
  }

  Outline Cut() && {
    const std::vector<int> periods = LikelyPeriods();
    const int shortest = std::max(kShortestSection, static_cast<int>(std::sqrt(count_)));
    absl::flat_hash_map<int, int> tried_until;  // By period.
    int64_t comparisons = kComparisonsForEachNode * count_;
    for (int at = 0; at < count_ && comparisons > 0; at = std::max(at + 1, covered())) {
      const int period = periods[at];
      if (period == 0 || at < tried_until[period]) continue;
      int begin = at;
      int end = at;
      while (begin > covered() && Repeats(begin - 1, period)) --begin;
      while (end + period < count_ && Repeats(end, period)) ++end;
      tried_until[period] = end;
      comparisons -= end - begin;
      CutRepeats(begin, end + period, period, static_cast<int>(RoundUp(shortest, period)));
    }
    CutPlainUpTo(count_);
    return std::move(outline_);
  }

  Outline CutAtProjections() && {
    std::vector<bool> is_carried(graph_.inputs.size());
    for (const Graph::Carry& carry : graph_.carries) is_carried[carry.input] = true;
    std::vector<bool> varies(count_);
    bool has_projected = false;
    // The end of the varying nodes since the last projection, or 0.
    int end = 0;
    for (int at = 0; at < count_; ++at) {
      const auto reads = [&](auto holds) {
        return std::ranges::any_of(NodeAt(at).inputs,
                                   [&](const auto& edge) { return edge && holds(*edge); });
      };
      const bool reads_state =
          reads([&](Graph::Edge edge) { return !edge.node && is_carried[edge.index]; });
      const int node = outline_.order[at];
      if (!reads_state && ops_[node]->multiplies &&
          reads([&](Graph::Edge edge) { return IsFixed(edge); })) {
        CutRepeatingUpTo(std::exchange(end, 0));
        has_projected = true;
        continue;
      }
      varies[node] =
          reads_state || reads([&](Graph::Edge edge) { return edge.node && varies[*edge.node]; });
      // At the start, the mask that the caller gives grows too.
      if (!varies[node] && (has_projected || outline_.is_fixed[node])) continue;
      if (end == 0 && has_projected) CutRepeatingUpTo(AfterLastUnfixed(at));
      end = at + 1;
    }
    CutRepeatingUpTo(end);
    CutRepeatingUpTo(count_);
    return std::move(outline_);
  }

 private:
  static constexpr int kUnplaced = -1;

  int covered() const { return outline_.sections.empty() ? 0 : outline_.sections.back().end; }
  const Graph::Node& NodeAt(int position) const { return graph_.nodes[outline_.order[position]]; }

  bool IsFixed(const Graph::Edge& edge) const {
    return edge.node ? outline_.is_fixed[*edge.node] : graph_.inputs[edge.index].is_resident;
  }

  // Fixed nodes stay with their first reader.
  int AfterLastUnfixed(int at) const {
    while (at > 0 && outline_.is_fixed[outline_.order[at - 1]]) --at;
    return at;
  }

  void CutRepeatingUpTo(int end) {
    if (covered() < end) outline_.sections.push_back({covered(), end, true});
  }

  void Order() {
    const auto is_fixed = [&](const std::optional<Graph::Edge>& edge) {
      return !edge || IsFixed(*edge);
    };
    outline_.positions.assign(count_, kUnplaced);
    for (int node = 0; node < count_; ++node) {
      outline_.is_fixed.push_back(!ops_[node]->multiplies &&
                                  std::ranges::all_of(graph_.nodes[node].inputs, is_fixed));
      if (!outline_.is_fixed.back()) Place(node);
    }
    for (int node = 0; node < count_; ++node) {
      if (outline_.positions[node] == kUnplaced) Place(node);
    }
  }

  // Appends the node to the order, after those that it needs and that are not there yet.
  void Place(int node) {
    std::vector<int>& order = outline_.order;
    const size_t first = order.size();
    order.push_back(node);
    for (size_t next = first; next < order.size(); ++next) {
      Graph::Node::ForEachEdge(graph_.nodes[order[next]], [&](const Graph::Edge& edge) {
        if (!edge.node || outline_.positions[*edge.node] != kUnplaced) return;
        outline_.positions[*edge.node] = 0;
        order.push_back(*edge.node);
      });
    }
    std::sort(order.begin() + first, order.end());
    for (size_t i = first; i < order.size(); ++i)
      outline_.positions[order[i]] = static_cast<int>(i);
  }

  void CountCrossings() {
    std::vector<int> last_reader(count_);
    readers_.resize(count_);
    for (int at = 0; at < count_; ++at) {
      last_reader[at] = at;
      Graph::Node::ForEachEdge(NodeAt(at), [&](const Graph::Edge& edge) {
        if (!edge.node) return;
        last_reader[outline_.positions[*edge.node]] = at;
        ++readers_[outline_.positions[*edge.node]];
      });
    }
    crossings_.resize(count_);
    for (int at = 0; at < count_; ++at) {
      ++crossings_[at];
      --crossings_[last_reader[at]];
    }
    std::partial_sum(crossings_.begin(), crossings_.end(), crossings_.begin());
  }

  // The best position for a section to start at, from `begin` up to `end`. A value with many
  // readers is likely to be in memory anyway, and a product's is likely to have an epilogue.
  int BestCut(int begin, int end) const {
    return std::ranges::min(std::views::iota(begin, end), {}, [&](int at) {
      // A product reads the bytes behind what was dequantised, if it can see them.
      return std::tuple(NodeAt(at - 1).op == "DequantizeLinear", crossings_[at - 1],
                        -readers_[at - 1], ops_[outline_.order[at - 1]]->multiplies);
    });
  }

  // A hash of a node and of where its inputs come from, if that is nearby.
  uint64_t HashAt(int at) const {
    constexpr int kNearby = 8;
    uint64_t hash = nodes_[outline_.order[at]] + 1;
    Graph::Node::ForEachEdge(NodeAt(at), [&](const Graph::Edge& edge) {
      const int from = edge.node ? std::min(at - outline_.positions[*edge.node], kNearby)
                                 : kNearby + 1 + inputs_[edge.index];
      hash = hash * 0x9e3779b97f4a7c15 + from;
    });
    return hash ^ (hash >> 29);
  }

  // For each position, how far on its next few nodes seem to come again, or 0.
  std::vector<int> LikelyPeriods() const {
    std::vector<int> periods(count_);
    absl::flat_hash_map<uint64_t, int> next;
    uint64_t window = 0;
    for (int at = count_; at-- > 0;) {
      // Each step shifts the earlier hashes up, so only the nearest nodes count.
      window = (window << (64 / kShortestSection)) + HashAt(at);
      int& seen = next.try_emplace(window, at).first->second;
      periods[at] = std::exchange(seen, at) - at;
    }
    return periods;
  }

  // Whether the node a period later does the same, to the same values or to those a period later.
  bool Repeats(int at, int period) const {
    const int node = outline_.order[at];
    if (nodes_[node] != nodes_[outline_.order[at + period]]) return false;
    // Convolutions pass their images on in blocks, and a cut would undo and redo that.
    if (ops_[node]->blocks && ops_[node]->multiplies) return false;
    const auto corresponds = [&](const auto& a, const auto& b) {
      if (!a || !b || a == b) return a == b;
      if (!a->node || !b->node) return a->node == b->node && inputs_[a->index] == inputs_[b->index];
      return a->index == b->index &&
             outline_.positions[*a->node] + period == outline_.positions[*b->node];
    };
    return std::ranges::equal(NodeAt(at).inputs, NodeAt(at + period).inputs, corresponds);
  }

  // Cuts a stretch that repeats into sections of this length, if it holds enough of them.
  void CutRepeats(int begin, int end, int period, int length) {
    // Fusion makes few kernels of elementwise nodes, and a cut would only add trips through memory.
    const auto is_elementwise = [&](int at) {
      return ops_[outline_.order[at]]->layouts == Layouts::kElementwise;
    };
    if (end - begin < kFewestRepeats * length ||
        std::ranges::all_of(std::views::iota(begin, begin + period), is_elementwise)) {
      return;
    }
    // The second period shows what crosses in all later ones.
    int at = BestCut(begin + period, begin + 2 * period) - period;
    if (end - at < kFewestRepeats * length) return;
    CutPlainUpTo(at);
    for (; at + length <= end; at += length) outline_.sections.push_back({at, at + length, true});
  }

  void CutPlainUpTo(int end) {
    const bool is_long = end - covered() > kLongestUncut;
    while (is_long && end - covered() > 2 * kPlainSection) {
      const int begin = covered();
      outline_.sections.push_back(
          {begin, BestCut(begin + kPlainSection, begin + 2 * kPlainSection)});
    }
    if (covered() < end) outline_.sections.push_back({covered(), end});
  }

  const Graph& graph_;
  const absl::Span<const int> nodes_;
  const absl::Span<const int> inputs_;
  const int count_;
  std::vector<const Operator*> ops_;
  Outline outline_;
  // By position: how often its node is read, and how many nodes up to it are read after it.
  std::vector<int> readers_;
  std::vector<int> crossings_;
};

}  // namespace

Outline OutlineOfSteps(const Graph& graph) { return Outliner(graph, {}, {}).CutAtProjections(); }

Outline OutlineOf(const Graph& graph, absl::Span<const int> nodes, absl::Span<const int> inputs) {
  return Outliner(graph, nodes, inputs).Cut();
}

}  // namespace opkiln
