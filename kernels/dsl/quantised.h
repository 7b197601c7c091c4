// Integers that stand for floats, and the products that take them as they are.
#pragma once

#include <optional>

#include "kernels/dsl/value.h"

namespace opkiln::dsl {

inline constexpr DTypeSet kBytes{DType::kInt8, DType::kUint8};

// Stands for (codes - zero) * scale. The scale and the zero broadcast to the codes, except that
// along `axis` each of their values may serve a block of neighbours.
struct Quantised {
  // Whether the scale and the zero are the same along these axes of the codes.
  bool IsUniformAlong(AxisSet axes) const;

  Value codes;
  Value scale;
  std::optional<Value> zero;
  size_t axis = 0;
  int64_t block = 1;
};

// Each value of `x` repeated `block` times along `axis`, to broadcast with `shape`.
Value Repeated(Value x, const Shape& shape, size_t axis, int64_t block);

// The floats, computed as `real`. A product that reads them can find `x` again.
Value Dequantise(const Quantised& x, DType real);

// If `x` is a view of bytes that were dequantised to float32, the same view of those bytes. With
// `is_rounded`, the floats may have been rounded to the dtype of `x` since.
std::optional<Quantised> QuantisedOf(Value x, bool is_rounded = false);

// Stands for `bytes` less `zero`. That is an int32, and none means 0.
struct Shifted {
  Value bytes;
  std::optional<Value> zero;
};

// The same numbers, with bytes of this dtype. `zero` must have the dtype of `x`.
Shifted AsBytesOf(DType dtype, Value x, std::optional<Value> zero);

// Whether a sum of so many products of these may be taken in int32, where it is exact. Their scales
// must also be the same along the summed axes.
bool CanMultiplyAsIntegers(const Quantised& a, const Quantised& b, int64_t terms);

// Contract(a, b, axes) in int32, of uint8 and int8. The zeros must not vary along those axes.
Value ContractShifted(const Shifted& a, const Shifted& b, AxisSet axes);

}  // namespace opkiln::dsl
