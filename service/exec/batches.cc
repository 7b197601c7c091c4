#include "service/exec/batches.h"

#include <algorithm>

namespace opkiln {
namespace {

// In Launch::tile_cost: about one unit a nanosecond.
// One turn of a worker. It bounds how long a cancellation, or another call, waits.
constexpr int64_t kBatchCost = 20'000;
// Less than this is not worth sharing between workers.
constexpr int64_t kLeastBatchCost = 3'000;

}  // namespace

Workers::Items InBatches(const Launch& launch, int64_t begin, int64_t end, int threads) {
  const int64_t cost = launch.tile_cost;
  const int64_t even = CeilDiv(end - begin, int64_t{2} * threads);
  return {begin, end, std::clamp(even, CeilDiv(kLeastBatchCost, cost), CeilDiv(kBatchCost, cost))};
}

}  // namespace opkiln
