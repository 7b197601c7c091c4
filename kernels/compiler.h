// From a request to a plan. This takes microseconds; jit/jit.h then makes the machine code.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/engine.h"
#include "kernels/ir/composite.h"
#include "kernels/ir/graph.h"
#include "kernels/ir/plan.h"
#include "kernels/ops/registry.h"
#include "kernels/soc/soc.h"

namespace opkiln {

// A call: all that its plan depends on.
struct PlanRequest {
  // Null for a call of `graph`.
  const Operator* op = nullptr;
  // An omitted optional input is empty.
  std::vector<std::optional<Graph::Input>> inputs;
  Attributes attributes;
  std::optional<DType> out_dtype;
  // How many outputs, from the first. 0 means the required ones.
  int64_t outputs = 0;
  const Soc* soc = &DefaultSoc();
  Engine engine = Engine::kJit;
  // The host's, for the jit engine.
  Multiplier multiplier = Multiplier::kVectors;
  std::shared_ptr<const Composite> graph;
};

// Requests with the same key have the same plan: "Softmax(float32[4,8]) axis=0 on Ascend910".
std::string PlanKey(const PlanRequest& request);

// The program after one pass.
struct Listing {
  std::string title;
  std::string text;
};

// Runs the passes. With `listings`, also adds the graph and the program after each pass to it.
absl::StatusOr<Plan> MakePlan(Graph graph, const Soc& soc, std::vector<Listing>* listings = nullptr,
                              Engine engine = Engine::kJit,
                              Multiplier multiplier = Multiplier::kVectors);

// The same for a request. A built-in operator is a graph of one node.
absl::StatusOr<Plan> MakePlan(const PlanRequest& request, std::vector<Listing>* listings = nullptr);

}  // namespace opkiln
