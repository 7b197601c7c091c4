// Borders around a tensor.
#pragma once

#include <cstdint>

#include "kernels/dsl/value.h"

namespace opkiln::dsl {

// The widths are not negative, and there is one for each axis.
struct Borders {
  Shape before;
  Shape after;
};

// `fill` is a scalar.
Value PadWith(Value x, const Borders& borders, Value fill);

// The same, transposed. Unlike a transposition of the result, it copies nothing twice.
Value PadAndTranspose(Value x, const Borders& borders, Value fill, const Shape& order);

// Zeros make the size of `axis` a multiple of `grain`.
Value Completed(Value x, size_t axis, int64_t grain);

// How a border continues [1 2 3]: as 3 3 3, as 2 1 2, or as 1 2 3.
enum class Continuation : uint8_t { kEdge, kReflect, kWrap };

// An axis with a border must not be empty.
Value PadFromInside(Value x, const Borders& borders, Continuation continuation);

}  // namespace opkiln::dsl
