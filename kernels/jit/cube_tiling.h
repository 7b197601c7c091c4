// How the jit engine blocks a contraction for the host's caches.
//
// The machine code keeps a register tile of sums: kCubeRows rows by one panel of up to
// kPanelColumns columns. It reads the left factor in place, through a table of the rows' addresses,
// and the right factor from a packed panel. A tile has enough rows to pay for bringing that panel
// into the second cache. If the panel is too deep for that cache, the tile takes the terms one
// share at a time, and keeps the partial sums in scratch memory between shares.
#pragma once

#include "kernels/jit/launch.h"

namespace opkiln::jit {

Launch::Size ChooseCubeTile(const Launch& launch);

// Gives the launch that tile, with the blocking, the scratch memory and the cost that follow.
void SetCubeTile(Launch& launch, const Launch::Size& tile);

}  // namespace opkiln::jit
