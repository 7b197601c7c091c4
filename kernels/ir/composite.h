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
    // The dtype and the shape of a sequence are those of each of its tensors.
    bool is_sequence = false;
    bool is_optional = false;
  };

  struct Input : Declared {
    absl::Status Check(const TensorDesc& desc, NamedSizes& named) const;

    // Whether a node reads its values while compiling, so that they belong in a plan's key.
    bool decides_shape = false;
  };

  struct Output : Declared {
    // `is_cast` says that the call has asked for another dtype.
    absl::Status Check(const TensorDesc& desc, NamedSizes& named, bool is_cast) const;

    Graph::Edge edge;
  };

  // Equal for two composites only when all else is, and their weights' contents too.
  std::string hash;
  // About the memory that it takes, without its weights.
  int64_t bytes = 0;
  std::vector<Input> inputs;
  // Their names. Edges number them after the inputs.
  std::vector<std::string> weights;
  std::vector<Graph::Node> nodes;
  std::vector<Output> outputs;
  // Whether no one plan can hold it, whatever the shapes. kernels/flow runs such a graph.
  bool is_dynamic = false;

  // The positions of the outputs with these names, or else of the first `count`. None means all.
  absl::StatusOr<std::vector<int>> PickOutputs(const std::vector<std::string>& names,
                                               int64_t count) const;
  // The output that a call with these picks returns at this position.
  const Output& Picked(const std::vector<int>& picks, size_t position) const {
    return outputs[picks.empty() ? position : picks[position]];
  }

  absl::Status CheckInputCount(size_t count) const;
  // Holds a call's tensors to what the inputs declare, and gives the sizes of the named axes.
  absl::StatusOr<NamedSizes> CheckInputs(
      const std::vector<std::optional<Graph::Input>>& given) const;

  // The nodes and the outputs of one call, with a Cast after the first output if it asks for one.
  Graph Select(const std::vector<int>& picks, std::optional<DType> out_dtype) const;
};

}  // namespace opkiln
