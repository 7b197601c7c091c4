#pragma once

#include <atomic>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/ir/plan.h"
#include "kernels/sim/core.h"

namespace opkiln::sim {

// Runs the tiles from `begin` to `end` of a contraction that TileForCube has cut. Stops within one
// filling of L1 once `cancelled` is set.
absl::Status RunOnCube(const Launch& launch, absl::Span<const Buffer> buffers, Core& core,
                       int64_t begin, int64_t end, const std::atomic<bool>& cancelled);

}  // namespace opkiln::sim
