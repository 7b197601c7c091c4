// Which terms each row of a contraction reads.
#pragma once

#include <cstdint>

#include "kernels/ir/plan.h"

namespace opkiln {

int64_t TapsOf(const Margins& margins);

// Sets the cube's places and regions, the largest first, for a left factor of elements of this
// size.
void FindRegions(Launch::Cube& cube, int64_t size);

}  // namespace opkiln
