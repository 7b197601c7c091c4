// Running results other than sums. Each element is the result up to and with itself.
//
// They are Brent and Kung's parallel prefix over elementwise stages: neighbours are combined in
// pairs, the pairs are scanned in the same way, and each element left out then takes the result
// before it. So the work is linear, and the stages number a few for each bit of the length.
#pragma once

#include "kernels/dsl/value.h"

namespace opkiln {

// Integers wrap. A float is infinite, or zero, only if the exact product is out of range.
dsl::Value RunningProduct(dsl::Value x, size_t axis);

// log(Σ exp(x)), with no step that overflows.
dsl::Value RunningLogSumExp(dsl::Value x, size_t axis);

}  // namespace opkiln
