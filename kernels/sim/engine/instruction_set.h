// Which primitives a SoC's vector unit, or its cube unit, has an instruction for.
//
//   Vector instruction         310            910            310P, 310B, 910B
//   add, sub, mul, max, min    f16, f32, i32  f16, f32, i32  f16, f32, i32, i16
//   the same with a scalar     f16, f32, i32  f16, f32       f16, f32, i32, i16
//   div, sqrt, abs             f16, f32       f16, f32       f16, f32
//   exp, log, compare, select  f16            f16, f32       f16, f32
//
// The vendor's figures end there. opkiln assumes that every vector unit also has a fused
// multiply-add, logic on bits, 16- and 32-bit shifts, rounding to whole numbers, broadcasts,
// transposes, and the casts below.
//
// What the vector unit lacks runs as follows:
// - 8- and 16-bit integers do their arithmetic in int32, which is then wrapped, and are compared as
//   floats.
// - bfloat16 is cast to float32 on 310B and 910B. The other SoCs use the scalar pipe for it.
// - erf, tanh and the like run as their polynomials.
// - A scalar operand first fills a tensor, with Duplicate.
// - exp, log, compare and select on the compiler's own intermediates, as in a float16 Softmax on
//   Ascend310, become exact sequences of other vector instructions.
// - All else runs on the scalar pipe: 64-bit arithmetic, integer division, sorts, scatters, gathers
//   of single elements as in ConvTranspose, and what works in float64. That is Resize's
//   coordinates, Pow, Sin, Cos, Tan, and a float32 CumSum along the last axis.
//
// The cube unit runs the sums of products in MatMul, Gemm, Einsum, Attention and the convolutions,
// but for a depthwise Conv of up to 64 taps. It multiplies int8, uint8 and float16 on every SoC.
// opkiln assumes that 310B and 910B also take bfloat16 and float32. Other factors use the scalar
// pipe.
//
// The cube unit adds its terms in the jit engine's order. It takes 16-bit factors at their own
// size, but the vector kernels before it widen and pack them as on jit, and those after it add a
// bias and round. All count in the cycles, though a board would skip some, so the CUBE pipe's busy
// cycles are the unit's own share. Attention's scores exist whole on this engine.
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
