// What a graph's calls need beside its weights, as far as that is known before any call.
#pragma once

#include <cstdint>

#include "kernels/compiler.h"
#include "service/models/loaded_graph.h"

namespace opkiln {

struct Footprint {
  // The packed copies of the weights that one call reads.
  int64_t packed_bytes = 0;
  // All that the smallest call needs, those copies included.
  int64_t least_call_bytes = 0;
};

// How a weight is packed depends on the shapes of a call. So this plans calls of the inputs that
// the graph declares or suggests. Free axes get the least of a few usual sizes, up to 1,024, that
// suits them. An undeclared input gets the sizes that its first weight or Reshape asks for. If none
// of those calls is one valid plan, it counts a copy of each weight that can reach a sum of
// products, and gives the smallest call twice the room of the largest weight in float32.
//
// The graph must have its weights' contents. This only fails if it is cancelled, or if the
// graph has too many operations for a plan.
absl::StatusOr<Footprint> EstimateFootprint(const LoadedGraph& graph, const LoadOptions& options);

}  // namespace opkiln
