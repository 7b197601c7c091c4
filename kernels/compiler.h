// From a request to an executable. This takes microseconds for each node; jit/jit.h then makes the
// machine code.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/engine.h"
#include "kernels/ir/composite.h"
#include "kernels/ir/graph.h"
#include "kernels/ir/leeway.h"
#include "kernels/ir/window.h"
#include "kernels/jit/launch.h"
#include "kernels/ops/registry.h"
#include "kernels/runtime/executable.h"
#include "kernels/sim/engine/launch.h"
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
  // How many of an operator's outputs, from the first. 0 means the required ones.
  int64_t outputs = 0;
  const Soc* soc = &DefaultSoc();
  Engine engine = Engine::kJit;
  // The best that the host has, for the jit engine.
  Multiplier multiplier = Multiplier::kVectors;
  std::shared_ptr<const Composite> graph;
  // The positions of the graph's outputs to give. None means all.
  std::vector<int> picks;
  // The positions of the empty inputs that stand for a sequence, and how many tensors follow each.
  // Only a dynamic request has any.
  std::map<int, int> sequences;
  // The inputs that are not dense, and how each walks its buffer, which starts at its lowest
  // element and ends with its highest. A flow takes no notice of them.
  std::map<int, Window> views;
  Leeway leeway;
  // Among the outputs that it gives. A flow takes no notice of them.
  std::vector<Graph::Carry> carries;
  // For a plugin: tells it from others that have had its name.
  int64_t serial = 0;

  // Whether it needs a flow, whatever its shapes.
  bool is_dynamic() const { return graph ? graph->is_dynamic : static_cast<bool>(op->run); }
};

// Requests with the same key have the same plan: "Softmax(float32[4,8]) axis=0 on Ascend910".
std::string PlanKey(const PlanRequest& request);

// A built-in operator is a graph of one node. Only the inputs that decide a shape, and weights,
// keep their contents.
absl::StatusOr<Graph> GraphOf(const PlanRequest& request);

// The program after one pass.
struct Listing {
  std::string title;
  std::string text;
};

struct PlanOptions {
  // If this is set, the graph and the program after each pass are added to it.
  std::vector<Listing>* listings = nullptr;
  // If this is set, it is called for each node and each kernel with the work since its last call,
  // in units of about 0.1 µs. It may block. Planning ends as CANCELLED once it gives false.
  std::function<bool(int64_t work)> keep_going;
};

// These run the passes of one engine.
absl::StatusOr<jit::Plan> PlanForJit(Graph graph, const Soc& soc,
                                     Multiplier multiplier = Multiplier::kVectors,
                                     const PlanOptions& options = {});
absl::StatusOr<sim::Plan> PlanForSim(Graph graph, const Soc& soc, const PlanOptions& options = {});

// Plans for the request's engine. What no one plan can hold gets a flow instead.
absl::StatusOr<Executable> MakeExecutable(const PlanRequest& request,
                                          const PlanOptions& options = {});

class SectionPlanner;

// Plans the steps of decoders, whose carried inputs are longer each time. Only the sections that
// see the length are planned again, and equal layers share those. Thread-safe.
class StepPlanner {
 public:
  // Requests with the same key can share a planner. They differ only in the caller's inputs.
  static std::string KeyOf(const PlanRequest& request);

  StepPlanner();
  ~StepPlanner();

  // As MakeExecutable.
  absl::StatusOr<Executable> Plan(const PlanRequest& request, const PlanOptions& options = {});

 private:
  std::once_flag has_sections_;
  // Null for a graph that it does not cut.
  std::unique_ptr<SectionPlanner> sections_;
};

}  // namespace opkiln
