// Computes what a call should return, with the evaluator of kernels/eval.
//
// The reference shares the operators' definitions with the server. It shares none of the server's
// fusion, tiling, machine code, caches, memory or transport, which are what load can break.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/tensor/attribute.h"
#include "opkiln/tensor.h"

namespace opkiln::cli::load {

// The parts of a Call that decide its result. Call itself cannot be used here, because the client's
// headers and the compiler's each declare a Graph.
struct ReferenceCall {
  std::vector<std::optional<Tensor>> inputs;
  Attributes attrs;
  std::optional<DType> out_dtype;
  int outputs = 0;
  std::string engine;
  std::vector<std::string> output_names;
};

// Results have the same bits on every host, with the two exceptions in docs/numerics.md.
struct ReferenceResult {
  std::vector<Tensor> outputs;
  // The calls of libm's float64 functions, whose last bits depend on the host.
  int libm_calls = 0;
  // The sums of bfloat16 products, which a host with AMX adds in another order.
  int bfloat16_sums = 0;
};

struct EvaluationCost {
  // A unit is about the time that one primitive takes for one element: a few nanoseconds.
  double work = 0;
  double peak_bytes = 0;
};

// A built-in operator, or a graph with its weights. Thread-safe, and cheap to copy.
class Reference {
 public:
  // Fails for a name that is not built in, such as a plugin's.
  static absl::StatusOr<Reference> OfOperator(const std::string& name);
  // Takes the bytes of a saved graph in pieces, and fails unless the graph has this hash.
  static absl::StatusOr<Reference> OfSavedGraph(std::deque<Buffer> pieces, const std::string& hash);

  // Takes microseconds for an operator, whatever its sizes. Fails if the call has no reference.
  absl::StatusOr<EvaluationCost> CostOf(const ReferenceCall& call) const;

  // Polls `should_stop` as it goes, and returns CANCELLED once that is true.
  absl::StatusOr<ReferenceResult> Evaluate(const ReferenceCall& call,
                                           absl::FunctionRef<bool()> should_stop) const;

 private:
  struct Definition;
  explicit Reference(std::shared_ptr<const Definition> definition)
      : definition_(std::move(definition)) {}

  std::shared_ptr<const Definition> definition_;
};

}  // namespace opkiln::cli::load
