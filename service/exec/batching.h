// Where a step's tiles run, and how many at a time. Costs are those of Step::Traits, in about
// nanoseconds.
#pragma once

#include <cstdint>

#include "kernels/runtime/step.h"
#include "service/host/workers.h"

namespace opkiln {

// Up to this much work runs at once on the call's own thread, where its input is still in the
// cache.
inline constexpr int64_t kInlineCost = 100'000;
// One turn of a worker. It bounds how long a cancellation, or another call, waits.
inline constexpr int64_t kTurnCost = 20'000;

// The cost of so many tiles. It stops a little over kInlineCost, so that no sum overflows.
int64_t CappedCost(const Step::Traits& step, int64_t tiles);

// The tiles from `begin` to `end`, in batches that are worth a turn and hold no other call up.
Workers::Items BatchTiles(const Step::Traits& step, int64_t begin, int64_t end, int threads);

}  // namespace opkiln
