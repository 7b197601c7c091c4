// What ONNX Runtime's own operators share, and the files that their families are divided among.
#pragma once

#include <vector>

#include "kernels/ops/operator.h"

namespace opkiln {

inline constexpr DTypeSet kOnlyInt32{DType::kInt32};
inline constexpr DTypeSet kOnlyUint8{DType::kUint8};
inline constexpr DTypeSet kOnlyFloat32{DType::kFloat32};
// The floats that are computed in float32.
inline constexpr DTypeSet kUpToFloat32 = kHalfFloats | kOnlyFloat32;

Operator GroupQueryAttentionOperator();
Operator DequantizePackedOperator();
std::vector<Operator> FusedNormalisationOperators();
std::vector<Operator> QuantisedProductOperators();
std::vector<Operator> BitPackingOperators();
std::vector<Operator> LowBitOperators();

}  // namespace opkiln
