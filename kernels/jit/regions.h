// Which terms each row of a contraction reads.
//
// The cube reads its left factor in place, through a table of the rows' addresses and a list of
// runs of terms. So a convolution is a matrix product over its blocked image, and no window is
// copied. Usually its padding is not copied either: the rows are grouped into *regions* that have
// the same taps inside the image, and each region has its own runs.
//
// Other convolutions first copy the image with its padding: those with groups, under 16 channels,
// over 8,192 terms or over 32 regions, and those of bfloat16 or integers. Single rows are copied
// for AMX, and when a weight is not finite.
#pragma once

#include <cstdint>

#include "kernels/jit/launch.h"

namespace opkiln::jit {

int64_t TapsOf(const Margins& margins);

// Sets the blocking's places and regions, for a left factor whose elements have `size` bytes. The
// blocking must have its share already.
void FindRegions(const LoopNest::Cube& cube, int64_t size, Blocking& blocking);

}  // namespace opkiln::jit
