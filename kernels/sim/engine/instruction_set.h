// Which primitives a SoC's vector unit, or its cube unit, has an instruction for.
#pragma once

#include "kernels/ir/primitive.h"
#include "kernels/soc/soc.h"

namespace opkiln::sim {

// The SoC table says nothing of these, so every vector unit is taken to convert among them.
inline constexpr DTypeSet kConvertible{DType::kFloat16, DType::kFloat32, DType::kInt16,
                                       DType::kInt32, DType::kInt64};
// These convert only to and from float16.
inline constexpr DTypeSet kBytes{DType::kBool, DType::kInt8, DType::kUint8};

bool Converts(const VectorUnit& unit, DType from, DType to);

// `operand` is the dtype of the last operand, or with none, the result's.
bool RunsOnVectorPipe(const VectorUnit& unit, const Expr& expr, DType operand);

// Whether an operand may be one number. Otherwise it must fill a tensor first.
bool TakesScalar(const VectorUnit& unit, Primitive primitive, DType operand);

bool CubeMultiplies(const Soc& soc, DType dtype);

// Add, sub, mul, max and min, and what is made of them alone.
bool IsArithmetic(Primitive primitive);

}  // namespace opkiln::sim
