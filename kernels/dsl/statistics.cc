#include "kernels/dsl/statistics.h"

#include <bit>
#include <cmath>
#include <vector>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/sweeps.h"

namespace opkiln::dsl {
namespace {

int64_t CountOf(Value x, AxisSet axes) {
  int64_t count = 1;
  for (size_t axis = 0; axis < x.rank(); ++axis) count *= axes[axis] ? x.size(axis) : 1;
  return count;
}

// How the float that arithmetic on a dtype happens in stores its exponent.
struct FloatBits {
  explicit FloatBits(DType dtype)
      : real(Working(dtype)),
        whole(SignedOfSize(real)),
        fraction(Digits(real) - 1),
        bias(real == DType::kFloat64 ? 1023 : 127) {}

  Value Of(Value x) const { return Bitcast(Cast(x, real), whole); }
  int64_t Field(int64_t biased_exponent) const { return biased_exponent << fraction; }
  int64_t exponent_mask() const { return Field(2 * bias + 1); }
  // The exponent must be that of a normal float.
  Value PowerOfTwo(Value exponent) const {
    return Bitcast(Apply(Primitive::kShiftLeft, {Cast(exponent, whole) + bias, fraction}), real);
  }

  DType real;
  DType whole;
  int fraction;
  int bias;
};

// significand × 2^exponent. The significand's magnitude is from 1 to 2, or is 0, infinity or NaN.
struct Scientific {
  Value significand;
  Value exponent;
};

Scientific Decompose(Value x) {
  const FloatBits bits(x.dtype());
  const Value is_subnormal = Abs(x) < std::ldexp(1.0, 1 - bits.bias);
  const Value normal = bits.Of(Select(is_subnormal, x * std::ldexp(1.0, bits.fraction), x));
  const Value field = normal & bits.exponent_mask();
  const Value exponent = Apply(Primitive::kShiftRight, {field, bits.fraction}) - bits.bias;
  const Value significand = Bitcast((normal ^ field) | bits.Field(bits.bias), bits.real);
  return {Select(Equal(field, 0) | Equal(field, bits.exponent_mask()), x, significand),
          Select(is_subnormal, exponent - bits.fraction, exponent)};
}

// The products of the significands in each run of elements along `axis`.
Value MultiplyRuns(Value x, size_t axis) {
  // A product of this many significands cannot overflow.
  constexpr int64_t kRun = 64;
  const auto multiply = [&](int64_t start, int64_t count, int64_t length) {
    const Value runs = SplitAxis(Slice(x, axis, start, count * length), axis, length);
    const AxisSet within = AxisSet().set(axis + 1);
    return Squeeze(ReduceProd(Decompose(runs).significand, within), within);
  };
  const int64_t rest = x.size(axis) % kRun;
  std::vector<Value> parts;
  if (x.size(axis) >= kRun) parts.push_back(multiply(0, x.size(axis) / kRun, kRun));
  if (rest > 0) parts.push_back(multiply(x.size(axis) - rest, 1, rest));
  return Concat(parts, axis);
}

// Half the bits of `count`, rounded up.
int HalfLog(int64_t count) { return (static_cast<int>(std::bit_width<uint64_t>(count)) + 1) / 2; }

// The squares of `count` floats below 2^this have a finite sum.
int SafeExponent(const FloatBits& bits, int64_t count) { return bits.bias / 2 - HalfLog(count); }

// Brings any float below that.
double ShrinkFactor(const FloatBits& bits, int64_t count) {
  return std::ldexp(1.0, SafeExponent(bits, count) - bits.bias - 2);
}

}  // namespace

Value ReduceMean(Value x, AxisSet axes) {
  if (axes.none() && x.rank() > 0) return x;
  const int64_t count = CountOf(x, axes);
  if (IsFloat(x.dtype())) return ReduceSum(x, axes) / count;
  const bool is_signed = IsSignedInt(x.dtype());
  const DType wide = is_signed ? DType::kInt64 : DType::kUint64;
  const Value sum = ReduceSum(Cast(x, wide), axes);
  if (Digits(x.dtype()) + std::bit_width<uint64_t>(count) <= 63 || count == 0) {
    return Cast(sum / count, x.dtype());
  }
  const Value estimate = Cast(ReduceMean(Cast(x, DType::kFloat64), axes), wide);
  const Value floor = FloorMean(sum, estimate, x.builder().Fill(count, DType::kInt64));
  const Value rounds_up = (floor < 0) & ~Equal(floor * count, sum);
  return Cast(floor + Cast(rounds_up, wide), x.dtype());
}

Value FloorMean(Value sum, Value estimate, Value count) {
  const Value excess = Cast(sum, DType::kInt64) - Cast(estimate, DType::kInt64) * count;
  return estimate + Cast((excess - FloorMod(excess, count)) / count, estimate.dtype());
}

Value ReduceProduct(Value x, AxisSet axes) {
  if (!IsFloat(x.dtype()) || CountOf(x, axes) <= 2 || x.elements() == 0) return ReduceProd(x, axes);
  const FloatBits bits(x.dtype());
  Value factors = Cast(x, bits.real);
  // Vector units have no int64, so the exponents' sum is narrower where it fits.
  const DType whole = IndexDType(CountOf(x, axes) * 2 * bits.bias);
  Value exponent = x.builder().Fill(int64_t{0}, whole);
  for (size_t axis = x.rank(); axis-- > 0;) {
    while (axes[axis] && factors.size(axis) > 1) {
      exponent = exponent + ReduceSum(Cast(Decompose(factors).exponent, whole), axes);
      factors = MultiplyRuns(factors, axis);
    }
  }
  const Scientific product = Decompose(factors);
  // Either half of the exponent is a normal float's, and only the second product rounds.
  const Value total =
      Clip(exponent + Cast(product.exponent, whole), 2 * (1 - bits.bias), 2 * bits.bias);
  const Value half = Apply(Primitive::kShiftRight, {total, 1});
  return RoundLater(product.significand * bits.PowerOfTwo(half) * bits.PowerOfTwo(total - half),
                    x.dtype());
}

// The greatest's own 1 stays out of the sum, where it would swallow the digits of small terms.
Value LogSumExpOfShifted(Value x, AxisSet axes) {
  const Value is_greatest = Equal(x, 0);
  const Value ties = ReduceSum(Select(is_greatest, x.builder().Fill(1.0, x.dtype()), 0), axes);
  return Log1p(ReduceSum(Select(is_greatest, 0, Exp(x)), axes) + (ties - 1));
}

Rescaled Rescale(Value x, AxisSet axes) {
  const Value one = x.builder().Fill(1.0, x.dtype());
  if (x.dtype() == DType::kFloat16) return {x, one};
  const bool is_double = x.dtype() == DType::kFloat64;
  const double safe = is_double ? 0x1p400 : 0x1p40;
  const double step = is_double ? 0x1p600 : 0x1p88;
  const Value peak = ReduceMaxNumber(Abs(x), axes);
  const Value factor = Select(peak > safe, 1 / step, Select(peak < 1 / safe, step, one));
  return {x * factor, factor};
}

// Centring before squaring keeps a large mean from cancelling the variance. Centring again removes
// that mean's own rounding, which a small deviation would magnify.
//
// The second centring also finds the deviations whose squares would overflow, which spares a pass
// for their maximum: it sums them magnified, so that they overflow there. They are then so much
// larger than the mean that its rounding does not matter. Every scaling is exact.
Moments MomentsOf(Value x, AxisSet axes) {
  if (x.dtype() == DType::kFloat16) {
    const Value mean = ReduceMean(x, axes);
    const Value shifted = x - mean;
    const Value centred = shifted - ReduceMean(shifted, axes);
    return {mean, centred, ReduceMean(centred * centred, axes), x.builder().Fill(1.0, x.dtype())};
  }
  const FloatBits bits(x.dtype());
  const int64_t count = CountOf(x, axes);
  const double share = std::ldexp(1.0, -2 * HalfLog(count));
  const Value mean = ReduceSum(x * share, axes) / (static_cast<double>(count) * share);

  // The inverse of the mean's power of two, if that is above 1.
  const Value field = Clip(bits.Of(mean) & bits.exponent_mask(), bits.Field(bits.bias),
                           bits.Field(2 * bits.bias - 1));
  const Value unit = RoundLater(Bitcast(bits.Field(2 * bits.bias) - field, bits.real), x.dtype());
  const double gain = std::ldexp(1.0, bits.bias + 1 - SafeExponent(bits, count));
  const Value magnifier = unit * gain;
  const Value excess = ReduceSum(MulAdd(x, magnifier, -mean * magnifier), axes);

  const Value is_narrow = Abs(excess) < INFINITY;
  const Value factor = Select(is_narrow, unit, ShrinkFactor(bits, count));
  const Value rest = Select(is_narrow, excess / (static_cast<double>(count) * gain), 0);
  const Value centred = MulAdd(x, factor, -mean * factor) - rest;
  const Value variance = ReduceMean(centred * centred, axes);
  // Equal values need no factor, and with one, an epsilon could vanish beside their variance of 0.
  return {mean + rest / factor, centred, variance, Select(Equal(variance, 0), 1, factor)};
}

Moments RawMomentsOf(Value x, AxisSet axes) {
  const Value zero = x.builder().Fill(0.0, x.dtype());
  const Value one = x.builder().Fill(1.0, x.dtype());
  if (x.dtype() == DType::kFloat16) return {zero, x, ReduceMean(x * x, axes), one};
  const FloatBits bits(x.dtype());
  const int64_t count = CountOf(x, axes);
  const Value is_safe = ReduceMaxNumber(Abs(x), axes) < std::ldexp(1.0, SafeExponent(bits, count));
  const Value factor = Select(is_safe, one, ShrinkFactor(bits, count));
  const Value scaled = x * factor;
  return {zero, scaled, ReduceMean(scaled * scaled, axes), factor};
}

}  // namespace opkiln::dsl
