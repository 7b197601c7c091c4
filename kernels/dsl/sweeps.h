// Functions along axes.
#pragma once

#include <cstdint>

#include "kernels/dsl/value.h"

namespace opkiln::dsl {

// Reductions keep their axes, with size 1.
Value ReduceSum(Value x, AxisSet axes);
// A partial product may overflow where the whole would not. ReduceProduct has none that does.
Value ReduceProd(Value x, AxisSet axes);
Value ReduceMax(Value x, AxisSet axes);
Value ReduceMin(Value x, AxisSet axes);
// Cheaper than ReduceMax, for where it does not matter whether a NaN comes through.
Value ReduceMaxNumber(Value x, AxisSet axes);
// The index of the first or the last element that is `extreme`, a reduction of `x`, or is NaN.
Value IndexOf(Value extreme, Value x, size_t axis, bool last);

// Each element is the sum up to and with itself.
Value RunningSum(Value x, size_t axis);

// The int64 indices of the `count` first elements in sorted order. NaN is the greatest, the two
// zeros are equal, and ties go by index.
Value SortedIndices(Value x, size_t axis, int64_t count, bool descending);

}  // namespace opkiln::dsl
