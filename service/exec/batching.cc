#include "service/exec/batching.h"

#include <algorithm>

namespace opkiln {

int64_t CappedCost(const Step::Traits& step, int64_t tiles) {
  if (step.yields) return kInlineCost + 1;
  return step.tile_cost * std::min(tiles, kInlineCost / step.tile_cost + 1);
}

Workers::Items BatchTiles(const Step::Traits& step, int64_t begin, int64_t end, int threads) {
  // Less than this is not worth sharing between workers.
  constexpr int64_t kLeastTurnCost = 3'000;
  const int64_t cost = step.tile_cost;
  // With several turns each, the threads end together.
  const int64_t even = (end - begin) / (int64_t{4} * threads);
  return {begin, end, std::clamp(even, CeilDiv(kLeastTurnCost, cost), CeilDiv(kTurnCost, cost)),
          step.yields};
}

}  // namespace opkiln
