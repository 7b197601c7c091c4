#include "kernels/ops/bytes.h"

#include "kernels/dsl/arithmetic.h"

namespace opkiln {

Shifted AsBytesOf(DType dtype, dsl::Value x, std::optional<dsl::Value> zero) {
  if (zero) {
    x.builder().Require(zero->dtype() == x.dtype(), "the zero point of ", ToString(x.desc()),
                        " must have its dtype, not ", Name(zero->dtype()));
    zero = Cast(*zero, DType::kInt32);
  }
  if (x.dtype() == dtype) return {x, zero};
  const int64_t shift = dtype == DType::kUint8 ? 128 : -128;
  return {Bitcast(Bitcast(x, DType::kUint8) ^ 0x80, dtype),
          zero ? *zero + shift : x.builder().Fill(shift, DType::kInt32)};
}

}  // namespace opkiln
