// How a launch's tiles are dealt out to the workers.
#pragma once

#include <cstdint>

#include "kernels/ir/plan.h"
#include "service/host/workers.h"

namespace opkiln {

// The tiles from `begin` to `end`, in batches that are worth a turn and hold no other call up.
Workers::Items DealOut(const Launch& launch, int64_t begin, int64_t end, int threads);

}  // namespace opkiln
