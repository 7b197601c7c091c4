// Which terms each row of a contraction reads.
#pragma once

#include <cstdint>

#include "kernels/jit/launch.h"

namespace opkiln::jit {

int64_t TapsOf(const Margins& margins);

// Sets the blocking's places and regions, for a left factor whose elements have `size` bytes. The
// blocking must have its share already.
void FindRegions(const LoopNest::Cube& cube, int64_t size, Blocking& blocking);

}  // namespace opkiln::jit
