#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/sim/core.h"
#include "kernels/sim/engine/launch.h"

namespace opkiln::sim {

// Runs the tiles from `begin` to `end` of a contraction that TileForCube has cut. Calls `yield`
// before each filling of L1, and stops if that gives false.
absl::Status RunOnCube(const Launch& launch, absl::Span<const Buffer> buffers, Core& core,
                       int64_t begin, int64_t end, absl::FunctionRef<bool()> yield);

}  // namespace opkiln::sim
