// Plans a long graph a section at a time, and its equal layers once.
//
// Each section goes through all the passes as a graph of its own, whose inputs are what it reads of
// the rest. Two sections share that plan only if they are the same graph: the same nodes and edges,
// and inputs that planning cannot tell apart. So a plan is never used where it was not made for.
//
// If a cut would store what a whole plan would not, the graph is planned whole.
//
//   before: an embedding, 30 layers and a head
//   after:  a plan for the embedding with the first layer, one for the 29 others, and the head's
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/passes/passes.h"
#include "kernels/runtime/executable.h"
#include "kernels/sections/section_step.h"
#include "kernels/sections/sectioned_graph.h"

namespace opkiln {

// Cuts a linked graph once, and plans it for the jit engine any number of times. Thread-safe.
class SectionPlanner {
 public:
  using RunPasses = absl::FunctionRef<absl::Status(Compilation&)>;

  // For one plan, with the inputs that the graph has. Null if the graph is better planned whole.
  static absl::StatusOr<std::unique_ptr<SectionPlanner>> Create(const Compilation& whole);

  // For the steps of a graph with carries. Its first `varying_inputs` may differ from plan to plan.
  // A section whose inputs are as they lately were is not planned again.
  static std::unique_ptr<SectionPlanner> ForSteps(const Graph& graph, size_t varying_inputs);

  // `whole` has the inputs, and needs no nodes. Its other settings must be the same each time.
  // `run_passes` runs all passes on a section. If `listing` is set, it gets a line for each
  // section.
  //
  // Gives none if the graph is better planned whole, and if a section fails: the whole graph's plan
  // then says why. So its only error is CANCELLED.
  absl::StatusOr<std::optional<Executable>> Plan(const Compilation& whole, RunPasses run_passes,
                                                 std::string* listing = nullptr);

 private:
  class Attempt;

  // What sections with one plan share.
  struct Planned {
    std::shared_ptr<SharedSection> section;
    int64_t stages = 0;
    // For each value that it hands on: the tensor if that is a constant, and so is no output.
    std::vector<std::optional<Graph::Input>> constants;
  };
  using Plans = absl::flat_hash_map<std::string, std::shared_ptr<const Planned>>;

  SectionPlanner(const Graph& graph, size_t varying_inputs, Signatures& signatures);

  // Null if no recent step had this key.
  std::shared_ptr<const Planned> Recall(const std::string& key);
  void Remember(const std::string& key, const std::shared_ptr<const Planned>& planned);

  const size_t varying_inputs_;
  const size_t outputs_;
  const size_t most_stages_;
  const bool is_for_steps_;
  // By input: whether it decides a shape, and unless it varies, how a section that repeats sees it.
  const std::vector<bool> decides_shape_;
  std::vector<bool> is_opaque_;
  std::vector<int> signatures_;
  std::vector<Section> sections_;

  // When `recent_` is full it becomes `older_`, so what is still in use stays.
  std::mutex mutex_;
  Plans recent_;
  Plans older_;
};

}  // namespace opkiln
