// What the normalisations share.
#pragma once

#include "kernels/dsl/statistics.h"
#include "kernels/ops/arguments.h"

namespace opkiln {

// 1 / sqrt(variance + the attribute `epsilon`), in the units of the centred values.
dsl::Value InverseDeviation(const Arguments& in, const dsl::Moments& moments);

}  // namespace opkiln
