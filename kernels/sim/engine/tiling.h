// How the sim engine cuts a loop nest into tiles.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/sim/engine/launch.h"

namespace opkiln::sim {

// Chooses the tile and writes the script. Tiles fit the unified buffer with two buffers in each
// queue, and are small enough to give every core two.
absl::StatusOr<Launch> Tile(LoopNest nest, const Soc& soc);

}  // namespace opkiln::sim
