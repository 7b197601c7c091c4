#include "kernels/sim/engine/instruction_set.h"

#include <algorithm>
#include <array>

namespace opkiln::sim {
namespace {

DTypeSet DTypesOf(const VectorUnit& unit, Primitive primitive) {
  using enum Primitive;
  if (IsArithmetic(primitive)) return unit.arithmetic;
  switch (primitive) {
    case kDiv:
    case kSqrt:
    case kAbs:
      return unit.division;
    case kExp:
    case kLog:
    case kLess:
    case kLessEqual:
    case kEqual:
    case kSelect:
      return unit.transcendental;
    // The table is silent on the rest: conversions to whole numbers, and work on bits.
    case kFloor:
    case kCeil:
    case kRint:
    case kTrunc:
    case kCopySign:
      return {DType::kFloat16, DType::kFloat32};
    case kShiftLeft:
    case kShiftRight:
      return {DType::kInt16, DType::kUint16, DType::kInt32, DType::kUint32};
    case kPosition:
      return {DType::kInt32};
    case kAnd:
    case kOr:
    case kXor:
    case kBitcast:
      return kAllDTypes;
    default:
      return {};
  }
}

}  // namespace

bool Converts(const VectorUnit& unit, DType from, DType to) {
  const auto is_pair = [&](DTypeSet some, DType other) {
    return (some.Contains(from) && to == other) || (some.Contains(to) && from == other);
  };
  if (from == to) return true;
  if (is_pair({DType::kBfloat16}, DType::kFloat32)) return unit.converts_bfloat16;
  if (is_pair(kBytes, DType::kFloat16)) return to != DType::kBool;
  return kConvertible.Contains(from) && kConvertible.Contains(to);
}

bool RunsOnVectorPipe(const VectorUnit& unit, const Expr& expr, DType operand) {
  if (expr.primitive == Primitive::kCast) return Converts(unit, operand, expr.dtype);
  // What the scalar pipe has widened stays with it.
  const bool is_stranded = expr.origin.dtype == DType::kBfloat16 && !unit.converts_bfloat16 &&
                           operand == DType::kFloat32;
  return !is_stranded && DTypesOf(unit, expr.primitive).Contains(operand);
}

bool TakesScalar(const VectorUnit& unit, Primitive primitive, DType operand) {
  return !IsArithmetic(primitive) || unit.scalar_arithmetic.Contains(operand);
}

// The table is silent on the last two, which are taken to have come with bfloat16.
bool CubeMultiplies(const Soc& soc, DType dtype) {
  if (dtype == DType::kFloat16 || dtype == DType::kInt8) return true;
  return (dtype == DType::kBfloat16 || dtype == DType::kFloat32) &&
         soc.vector_unit.converts_bfloat16;
}

bool IsArithmetic(Primitive primitive) {
  using enum Primitive;
  constexpr std::array kAll{kAdd,       kSub, kMul,    kMax,    kMin,
                            kMaxNumber, kNeg, kMulAdd, kReduce, kScan};
  return std::ranges::count(kAll, primitive) > 0;
}

}  // namespace opkiln::sim
