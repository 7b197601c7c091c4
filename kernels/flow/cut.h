// Cuts a graph into a flow.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/flow/flow.h"

namespace opkiln {

// Which of the values that decide a shape are computed by an earlier segment than their reader's.
enum class Cuts : uint8_t {
  // Those that follow from a sum of products, a host operator or an external one. Planning folds
  // the others.
  kWhereNeeded,
  // All that a node computes. This is for a graph whose planning has found too much to fold.
  kEverywhere,
};

// Whether no call of the graph can be one plan. An If whose condition follows from shapes and
// constants is no obstacle, since planning inlines it.
bool IsDynamic(const Composite& graph);

// `call` has the nodes and the outputs of one call of `graph`. Each node runs as late as it can, so
// that what follows from weights stays with its reader, and is prepared once. Nodes that no output
// needs are dropped. The time is linear.
absl::StatusOr<std::shared_ptr<const Flow>> Cut(const Composite& graph, Graph call, Cuts cuts);

}  // namespace opkiln
