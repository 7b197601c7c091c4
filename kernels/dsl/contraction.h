// Sums of products, on the cube unit.
#pragma once

#include "kernels/dsl/value.h"

namespace opkiln::dsl {

// A long sum is more exact in several chains. In one, it needs no more of `a` than a row at a time.
enum class Chains : uint8_t { kBounded, kOne };

// ReduceSum(a * b, axes), without those axes. The two have one rank, and broadcast. They have one
// dtype, a float or an integer of at least 32 bits; or `a` is uint8, `b` is int8 and the result is
// int32.
//
// Views are read in place, even those that overlap. Vectors run along the result's last axis, so
// that is best one that only `b` has.
Value Contract(Value a, Value b, AxisSet axes, Chains chains = Chains::kBounded);

// The same for floats, where `a` is a view that reaches into its margins. `b` is made of `weights`.
Value Contract(Value a, Value b, AxisSet axes, Margins margins, Value weights);
// Whether that can take so many terms of this dtype.
bool CanSkipMargins(const Builder& builder, DType dtype, int64_t terms);

// NumPy's. It refuses shapes that do not fit.
Value MatMul(Value a, Value b, Chains chains = Chains::kBounded);

// One side of a contraction.
struct Factor {
  Value source;
  // Where its first terms are, over the axes of the result.
  Window first;
  Shape term_strides;
};

// Adds the operand of a contraction with this shape: a view that no other stage uses.
int FirstTerms(const Factor& factor, const Shape& shape);

}  // namespace opkiln::dsl
