// Formulas over reductions, written so that no step overflows or cancels where the result would
// not. Each keeps its axes, with size 1.
#pragma once

#include "kernels/dsl/value.h"

namespace opkiln::dsl {

// That of integers is exact, and truncated.
Value ReduceMean(Value x, AxisSet axes);

// The mean of `count` 64-bit integers, rounded down. Their `sum` may have wrapped, and then
// `estimate` tells how often: it must lie within 2^63 / count of the mean. `count` is an int64.
Value FloorMean(Value sum, Value estimate, Value count);

// The product. That of floats is infinite, or zero, only if the exact one is out of range.
Value ReduceProduct(Value x, AxisSet axes);

// log(Σ exp(x)), where the greatest of `x` is 0 or infinite. A result near 0 keeps its digits.
Value LogSumExpOfShifted(Value x, AxisSet axes);

// `x` times a power of two, such that its squares along `axes` neither overflow nor vanish.
struct Rescaled {
  Value scaled;
  Value factor;
};
Rescaled Rescale(Value x, AxisSet axes);

struct Moments {
  Value mean;
  // (x − mean) × factor, and the mean of its squares.
  Value centred;
  Value variance;
  // A power of two, at most 1, that keeps those squares finite.
  Value factor;
};
Moments MomentsOf(Value x, AxisSet axes);
// The same about zero, which stands for the mean.
Moments RawMomentsOf(Value x, AxisSet axes);

}  // namespace opkiln::dsl
