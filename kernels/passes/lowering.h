// Turns nodes into stages, one at a time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ir/graph.h"
#include "kernels/ir/program.h"
#include "kernels/passes/bind.h"
#include "kernels/passes/folder.h"

namespace opkiln {

// In place of a node's number, for what widens its operands to one dtype.
inline constexpr int kInsertedCast = -1;

// Only an operator with its own layouts, or one that can run on the blocks, may get blocked inputs.
// The Convert pass sees to that.
class Lowering {
 public:
  // The inputs must be valid, and must outlive it. Those with contents count as constants.
  Lowering(const std::vector<Graph::Input>& inputs, Program& program, dsl::Target target = {});

  // Its edges count the nodes added so far. An error names the node.
  absl::Status AddNode(const Graph::Node& node);

  // The outputs that a node asked for.
  std::vector<Graph::Edge> OutputsOf(int node) const;

  absl::StatusOr<NodeInput> Follow(const Graph::Edge& edge) const;

 private:
  absl::StatusOr<std::vector<NodeInput>> Lower(const Graph::Node& node, const Operator& op);
  // Gives `input` its contents, unless they follow from an input that has none.
  absl::Status Compute(const InputDef& def, NodeInput& input);
  // Gives this origin to the stages added since the last time.
  void Stamp(Origin origin);

  dsl::Builder builder_;
  Folder folder_;
  std::vector<std::string> titles_;
  std::vector<NodeInput> inputs_;
  std::vector<std::vector<NodeInput>> results_;
  size_t stamped_ = 0;
};

// The stage to return for stage `id`. An output may only rename an input. But a caller's bool may
// be any byte, and a constant belongs to the plan, so those are copied.
int AsOutput(Program& program, int id);

// `Add`, or with a name, `Add "residual"`.
std::string TitleOf(const Graph::Node& node);

}  // namespace opkiln
