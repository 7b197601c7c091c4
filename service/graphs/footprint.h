// What a graph's calls need beside its weights, as far as that is known before any call.
#pragma once

#include <cstdint>

#include "kernels/compiler.h"
#include "service/graphs/held_graph.h"

namespace opkiln {

struct Footprint {
  // The packed copies of the weights that one call reads.
  int64_t packed_bytes = 0;
  // All that the smallest call needs, those copies included. 0 if that is not known.
  int64_t least_call_bytes = 0;
};

// How a weight is packed depends on the shapes of a call. So this plans calls of the shapes that
// the graph declares, with a few sizes for the free axes. Where the declarations do not allow that,
// it counts a copy of each weight that can reach a sum of products.
//
// The graph must have its weights' contents.
Footprint EstimateFootprint(const HeldGraph& graph, const HoldOptions& options);

}  // namespace opkiln
