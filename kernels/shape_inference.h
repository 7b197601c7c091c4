// Follows dtypes and shapes through a graph, with its bodies, and runs nothing.
//
// Each node is checked alone, by the compiler's own first passes. So a fault stops only the nodes
// that read its results, and one walk finds every fault that no other hides. Small tensors whose
// values follow from shapes and constants are computed on the way, as planning would.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "kernels/ir/composite.h"
#include "kernels/ops/host_arguments.h"

namespace opkiln {

// What a description rests on. With nothing set, it is that of every call.
struct Basis {
  Basis& operator|=(const Basis& other) {
    free_sizes |= other.free_sizes;
    follows_data |= other.follows_data;
    may_differ |= other.may_differ;
    return *this;
  }
  bool is_fixed() const { return free_sizes == 0 && !follows_data && !may_differ; }

  // A bit for each guessed size. The caller numbers them.
  uint64_t free_sizes = 0;
  // It follows from values that only a run knows, so no call need ever have it.
  bool follows_data = false;
  // It is one case of several, such as a Loop's first iteration.
  bool may_differ = false;
};

// Only the dtype of such a tensor means anything.
inline constexpr Basis kInvented{.follows_data = true, .may_differ = true};

// A sequence or an optional is described by a tensor that it could hold.
struct InferredTensor : Graph::Input {
  Basis basis;
};
// None for what is not known.
using InferredTensors = std::vector<std::optional<InferredTensor>>;

struct NodeFault {
  const Graph::Node* node = nullptr;
  absl::Status status;
  // That of the node's inputs. It is fixed if no sizes could cure the fault.
  Basis basis;
  // The node's inputs, as text.
  std::string inputs;
};

struct Inference {
  InferredTensors outputs;
  // Those that follow from invented tensors are left out, unless they are of dtypes.
  std::vector<NodeFault> faults;
  // The nodes that passed, and whether each has a result with elements.
  absl::flat_hash_map<const Graph::Node*, bool> passed;
  // The branch of each If that takes the same one in every call.
  absl::flat_hash_set<const Composite*> taken_branches;
};

struct GuessedSize {
  int64_t size = 1;
  // Its bit of Basis::free_sizes.
  uint64_t bit = 0;
};

// Gives the results of an external operator's node for these inputs, or says why it refuses them.
using ExternalDescriber = std::function<Descriptions(
    const Graph::Node& node, const std::vector<std::optional<Graph::Input>>& inputs)>;

struct InferenceOptions {
  // Stands in for a size of a node's results that follows from data, such as NonZero's count.
  std::function<GuessedSize(const Graph::Node&)> guess = [](const Graph::Node&) {
    return GuessedSize();
  };
  // As in PlanOptions.
  std::function<bool(int64_t work)> keep_going;
  // Without it, nothing is known of such a node's results.
  ExternalDescriber describe_external;
};

// `inputs` are the graph's, and then its weights. The time is linear. It fails only as CANCELLED.
absl::StatusOr<Inference> InferShapes(const Composite& graph, InferredTensors inputs,
                                      const InferenceOptions& options);

// Stands in for values that decide a shape. None if the tensor is too long for that.
std::optional<Buffer> Ones(const TensorDesc& desc);

}  // namespace opkiln
