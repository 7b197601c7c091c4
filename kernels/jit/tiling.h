// How the jit engine cuts a loop nest into tiles.
#pragma once

#include <cstdint>

#include "kernels/jit/launch.h"

namespace opkiln::jit {

// A tile's live buffers, doubled for the pipeline, fit a unified buffer of this size. The tile is
// smaller where the host's caches prefer that, as they do for transpositions and for sweeps down
// columns. Only the host's caches decide a contraction's tile: see cube_tiling.h.
Launch Tile(LoopNest nest, int64_t unified_buffer_bytes);

}  // namespace opkiln::jit
