#include "service/exec/dealing.h"

#include <algorithm>

namespace opkiln {
namespace {

// In Launch::tile_cost: about one unit a nanosecond.
// One turn of a worker. It bounds how long a cancellation, or another call, waits.
constexpr int64_t kTurnCost = 20'000;
// Less than this is not worth sharing between workers.
constexpr int64_t kLeastTurnCost = 3'000;

}  // namespace

Workers::Items DealOut(const Launch& launch, int64_t begin, int64_t end, int threads) {
  const int64_t cost = launch.tile_cost;
  // With several turns each, the threads end together.
  const int64_t even = (end - begin) / (int64_t{4} * threads);
  return {begin, end, std::clamp(even, CeilDiv(kLeastTurnCost, cost), CeilDiv(kTurnCost, cost)),
          launch.is_preemptible};
}

}  // namespace opkiln
