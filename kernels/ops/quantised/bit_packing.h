// Codes of a few bits, packed from the lowest bit of each byte up.
#pragma once

#include "kernels/dsl/arithmetic.h"

namespace opkiln {

inline dsl::Value ShiftedLeft(dsl::Term x, dsl::Term bits) {
  return dsl::Apply(Primitive::kShiftLeft, {x, bits});
}
inline dsl::Value ShiftedRight(dsl::Term x, dsl::Term bits) {
  return dsl::Apply(Primitive::kShiftRight, {x, bits});
}

// x / divisor, for a power of two.
dsl::Value OverPowerOfTwo(dsl::Value x, int64_t divisor);

// The elements of `x` at these int64 positions in row-major order, which must be in range. If `x`
// is a result of UnpackedCodes, only these are unpacked.
dsl::Value ElementsAt(dsl::Value x, dsl::Value positions);

// The same for the codes that `bytes` hold, as uint8. `bits` divides 8.
dsl::Value CodesAt(dsl::Value bytes, int64_t bits, dsl::Value positions);

// All the codes that `bytes` hold, as bytes of this shape. A product can read them packed.
dsl::Value UnpackedCodes(dsl::Value bytes, int bits, bool is_signed, const Shape& shape);

}  // namespace opkiln
