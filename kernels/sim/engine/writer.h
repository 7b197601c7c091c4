#pragma once

#include "kernels/ir/loop_nest.h"
#include "kernels/sim/engine/script.h"
#include "kernels/soc/soc.h"

namespace opkiln::sim {

// The places and the passes of a launch whose routine is legal for `unit`. They depend on its tile
// only by which of the tile's sizes are 1. With `in_chunks`, its steps do not fit at once, so each
// reduction takes a pass of its own.
Script WriteScript(const LoopNest& nest, const VectorUnit& unit, bool in_chunks);

}  // namespace opkiln::sim
