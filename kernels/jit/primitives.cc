#include "kernels/jit/primitives.h"

#include <cmath>
#include <tuple>

#include "kernels/jit/loops.h"
#include "kernels/math/functions.h"

namespace opkiln::jit {
namespace {

// Greatest(b, a) is wrong only where b is NaN, or +0 against −0. Adding a zero of b's sign, or its
// NaN, mends both. Where b is a constant, as in Relu, that is worked out before the loop.
Vec Max(Vec a, Vec b) {
  if (!IsFloat(a.dtype())) return Greatest(a, b);
  return Greatest(b, a) + Greatest(b.Real(-0.0), Least(b.Real(0), b));
}

// The two orders disagree only on a NaN and on two zeros. Or-ing their bits keeps a NaN a NaN,
// and leaves the sign to decide.
Vec Min(Vec a, Vec b) {
  if (!IsFloat(a.dtype())) return Least(a, b);
  return (Least(a, b).Bits() | Least(b, a).Bits()).As(a.dtype());
}

Vec Abs(Vec x) {
  if (IsFloat(x.dtype())) return Magnitude(x);
  return IsSignedInt(x.dtype()) ? Select(x < x.Int(0), -x, x) : x;
}

Vec Divide(Vec a, Vec b) {
  const DType dtype = a.dtype();
  if (IsFloat(dtype)) return a / b;
  // The machine would trap on x / 0 and on INT_MIN / −1.
  const Vec by_zero = b == b.Int(0);
  const Vec negates = IsSignedInt(dtype) ? b == b.Int(-1) : by_zero;
  b = Select(by_zero | negates, b.Int(1), b);
  // No vector instruction divides integers. In a float with more digits than the integer, the
  // quotient's rounding cannot cross a whole number, so truncating it is exact.
  const DType real = SizeOf(dtype) <= 2 ? DType::kFloat32 : DType::kFloat64;
  const DType whole = SizeOf(dtype) <= 2 ? DType::kInt32 : dtype;
  const Vec quotient = SizeOf(dtype) == 8 ? a / b : (a.To(real) / b.To(real)).To(whole).To(dtype);
  return Select(by_zero, a.Int(0), Select(negates, -a, quotient));
}

// Exact. Each round takes up to 27 bits of the quotient, which float64 gets right.
Vec Fmod(Vec x, Vec y) {
  const Vec is_defined = (Magnitude(x) < INFINITY) & (Magnitude(y) > 0);
  const Vec divisor = Select(is_defined, Magnitude(y), y.Real(1)).To(DType::kFloat64);
  const auto exponent = [](Vec v) { return v.Bits() & v.Real(INFINITY).Bits(); };
  const Vec rest = While(
      {Select(is_defined, Magnitude(x), x.Real(0)).To(DType::kFloat64)},
      [&](const Carried& left) { return Any(left[0] >= divisor); },
      [&](const Carried& left) -> Carried {
        const Vec gap = exponent(left[0] * 0x1p-26) - exponent(divisor);
        const Vec step = (divisor.Bits() + Greatest(gap, gap.Int(0))).As(DType::kFloat64);
        return {Select(left[0] < divisor, left[0], Fma(-Trunc(left[0] / step), step, left[0]))};
      })[0];
  return Select(is_defined, CopySign(rest.To(DType::kFloat32), x), x.Real(NAN));
}

// By squaring. A negative power truncates to 0, unless the base is 1 or −1.
Vec IntegerPow(Vec base, Vec power) {
  const Vec one = base.Int(1);
  const Vec is_negative = power < power.Int(0);
  const Vec result = While(
      {one, base, Select(is_negative, power & one, power)},
      [](const Carried& state) { return Any(state[2] != state[2].Int(0)); },
      [](const Carried& state) -> Carried {
        const Vec product = state[0];
        const Vec square = state[1];
        const Vec bits = state[2];
        return {Select(IsOdd(bits), product * square, product), square * square, bits >> 1};
      })[0];
  return Select(is_negative & (base != one) & (base != -one), base.Int(0), result);
}

Vec ShiftsAllOut(Vec count) {
  return (count < count.Int(0)) | (count >= count.Int(8 * SizeOf(count.dtype())));
}

Vec SignFill(Vec x) { return IsSignedInt(x.dtype()) ? x >> (8 * SizeOf(x.dtype()) - 1) : x.Int(0); }

}  // namespace

Vec EmitPrimitive(Primitive primitive, DType dtype, absl::Span<const Vec> operands) {
  using enum Primitive;
  Vec a = operands.front();
  Vec b = operands.size() > 1 ? operands[1] : Vec();
  if (Compares(primitive)) {
    if (const auto halves = BeforeWidening(a, b)) std::tie(a, b) = *halves;
  }
  // clang-format off
  switch (primitive) {
    case kCast:       return EmitCast(a, dtype);
    case kBitcast:    return a.As(dtype);
    case kNeg:        return -a;
    case kAbs:        return Abs(a);
    case kCopySign:   return CopySign(a, b);
    case kFloor:      return a.Call(llvm::Intrinsic::floor);
    case kCeil:       return a.Call(llvm::Intrinsic::ceil);
    case kRint:       return Rint(a);
    case kTrunc:      return Trunc(a);
    case kSqrt:       return Sqrt(a);
    case kAdd:        return a + b;
    case kSub:        return a - b;
    case kMul:        return a * b;
    case kDiv:        return Divide(a, b);
    case kMax:        return Max(a, b);
    case kMin:        return Min(a, b);
    case kMaxNumber:  return Greatest(b, a);
    case kMulAdd:     return Fma(a, b, operands[2]);
    case kIntegerPow: return IntegerPow(a, b);
    case kAnd:        return a & b;
    case kOr:         return a | b;
    case kXor:        return a ^ b;
    case kShiftLeft:  return Select(ShiftsAllOut(b), a.Int(0), a << b);
    case kShiftRight: return Select(ShiftsAllOut(b), SignFill(a), a >> b);
    case kLess:       return a < b;
    case kLessEqual:  return b >= a;
    case kEqual:      return a == b;
    case kSelect:     return Select(a, b, operands[2]);
    case kFmod:       return Fmod(a, b);
    default:          return math::Apply(primitive, a, b);
  }
  // clang-format on
}

}  // namespace opkiln::jit
