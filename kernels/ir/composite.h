// An operator that a client has made of built-in ones.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ir/graph.h"
#include "kernels/tensor/shape_pattern.h"

namespace opkiln {

// A Graph without its inputs, which each call brings: its own, and then the weights.
struct Composite {
  // What is known of an input or an output before any call. None means any.
  struct Declared {
    std::string name;
    std::optional<DType> dtype;
    std::optional<ShapePattern> shape;
  };

  struct Input : Declared {
    // Whether a node reads its values while compiling, so that they belong in a plan's key.
    bool decides_shape = false;
  };

  struct Output : Declared {
    Graph::Edge edge;
  };

  // Equal for two composites exactly when all else is, and their weights' contents too.
  std::string hash;
  // About the memory that it takes, without its weights.
  int64_t bytes = 0;
  std::vector<Input> inputs;
  // Their names. Edges number them after the inputs.
  std::vector<std::string> weights;
  std::vector<Graph::Node> nodes;
  std::vector<Output> outputs;

  // The graph of one call. The arguments are those of a PlanRequest.
  absl::StatusOr<Graph> Instantiate(const std::vector<std::optional<Graph::Input>>& given,
                                    const Attributes& attributes, std::optional<DType> out_dtype,
                                    int64_t output_count) const;

  // Holds the results of a call that Instantiate has accepted to what the outputs declare.
  absl::Status CheckResults(const std::vector<std::optional<Graph::Input>>& given,
                            std::optional<DType> out_dtype,
                            const std::vector<TensorDesc>& results) const;
};

}  // namespace opkiln
