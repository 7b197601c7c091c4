// Turns nodes into stages, one at a time.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ir/graph.h"
#include "kernels/ir/program.h"
#include "kernels/lower/bind.h"
#include "kernels/lower/constant_evaluator.h"

namespace opkiln {

// Only an operator with its own layouts, or one that can run on the blocks, may get blocked inputs.
// The Convert pass sees to that.
class Lowering {
 public:
  // Adds the graph's inputs, which must be valid. Those with contents count as constants.
  Lowering(const Graph& graph, Program& program, dsl::Target target = {});
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;

  // Its edges count the nodes added so far. An error names the node.
  absl::Status AddNode(const Graph::Node& node);

  // The outputs that a node asked for.
  std::vector<Graph::Edge> OutputsOf(int node) const;

  absl::StatusOr<NodeInput> Follow(const Graph::Edge& edge) const;

  // If this output has grown at the start of a longer array, that array. Only one carried output
  // may have it, so it is given once.
  std::optional<dsl::Notes::Growing> TakeGrown(dsl::Value output);

 private:
  dsl::Value Load(const Graph::Input& input, int slot);
  void NoteCarries(const Graph& graph);
  absl::StatusOr<std::vector<NodeInput>> Lower(const Graph::Node& node, const Operator& op);
  // Gives `input` its contents, unless they follow from an input that has none.
  absl::Status Compute(const InputDef& def, NodeInput& input);
  // Gives this origin to the stages added since the last time.
  void Stamp(Origin origin);

  dsl::Builder builder_;
  int64_t folding_budget_ = kFoldingBudget;
  ConstantEvaluator constants_;
  const size_t nodes_;
  std::vector<std::string> titles_;
  std::vector<NodeInput> inputs_;
  std::vector<std::vector<NodeInput>> results_;
  // By node: the carried inputs that it may append to, and their arrays.
  std::multimap<int, std::pair<int, dsl::Notes::Growing>> growable_;
  size_t stamped_ = 0;
};

// A graph that needs more stages than this is refused.
size_t MostStages(const Graph& graph);

// Whether a node was refused only because it needs values that no plan knows.
bool IsNeedForRun(const absl::Status& status);

// The stage to return for stage `id`. An output may only rename an input. But a caller's bool may
// be any byte, and a constant belongs to the plan, so those are copied.
int AsOutput(Program& program, int id);

// `Add`, or with a name, `Add "residual"`.
std::string TitleOf(const Graph::Node& node);

}  // namespace opkiln
