// How the jit engine blocks a contraction for the host's caches.
#pragma once

#include "kernels/ir/plan.h"

namespace opkiln {

Launch::Size ChooseCubeTile(const Launch& launch);

// Gives the launch that tile, and its runs of terms, scratch memory and cost.
void SetCubeTile(Launch& launch, const Launch::Size& tile);

}  // namespace opkiln
