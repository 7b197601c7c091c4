// Functions that are built on exp.
#pragma once

#include <array>
#include <cmath>
#include <numbers>

#include "kernels/math/vector.h"

namespace opkiln::math {

// exp(x) = 2^n × exp(r), where n is the integer nearest x / ln 2, and r = x − n ln 2.
struct ExpConstants {
  int fraction_bits;
  int exponent_bias;
  // Beyond these, the result is 0 or infinite.
  double lowest;
  double highest;
  // Below this size of x, it is a normal number.
  double moderate;
  // ln 2 in two parts.
  double ln2_high;
  double ln2_low;
  // Of exp(r), from the constant term up.
  absl::Span<const double> polynomial;
};

// A minimax fit over |r| ≤ ln 2 / 2.
inline constexpr auto kExp32Terms = std::to_array<double>(
    {1, 1, 0.49999994, 0.166665211, 0.041668389, 0.0083687352, 0.00138145604});
// Taylor's series, whose next term is below 2^-57.
inline constexpr auto kExp64Terms = [] {
  std::array<double, 14> terms{1};
  double factorial = 1;
  for (size_t k = 1; k < terms.size(); ++k) terms[k] = 1 / (factorial *= static_cast<double>(k));
  return terms;
}();
inline constexpr ExpConstants kExp32{
    23, 127, -104, 89, 87, std::numbers::ln2_v<float>, -0x1.05c61p-29, kExp32Terms};
inline constexpr ExpConstants kExp64{
    52, 1023, -746, 710, 708, std::numbers::ln2, 0x1.abc9e3b39803fp-56, kExp64Terms};

// exp(x) of float32 as 2^n × (1 + excess), for formulas in which exp(x) would cancel or overflow.
template <Vector Vec>
class ExpParts {
 public:
  explicit ExpParts(Vec x) : rounded_(Fma(x, x.Real(std::numbers::log2e), x.Real(kRounder))) {
    const Vec n = rounded_ - kRounder;
    const Vec r = Fma(n, x.Real(-kExp32.ln2_low), Fma(n, x.Real(-kExp32.ln2_high), x));
    excess_ = Fma(
        r * r, Polynomial(r, {0.49999997, 0.16666546, 0.04166744, 0.008366254, 0.0013870284}), r);
  }

  // (exp(x) − less) / 2^halvings, while 2^(n − halvings) is a normal number.
  Vec Scaled(int halvings, double less) const {
    const Vec exponent = rounded_.Bits() + rounded_.Bits().Int(kExp32.exponent_bias - halvings);
    const Vec scale = (exponent << kExp32.fraction_bits).As(DType::kFloat32);
    return Fma(scale, excess_, less == 0 ? scale : scale - std::ldexp(less, -halvings));
  }

  Vec MinusOne() const { return Scaled(0, 1); }
  // For x from 0 to 90.
  Vec Half() const { return Scaled(3, 0) * 4; }

 private:
  static constexpr double kRounder = 0x1.8p23;

  Vec rounded_;
  Vec excess_;
};

// |x|, but at most `most`. NaN stays.
template <Vector Vec>
Vec MagnitudeUpTo(double most, Vec x) {
  return Least(x.Real(most), Magnitude(x));
}

// exp(x) as 2^n × unscaled, in float32 or float64.
template <Vector Vec>
struct ScaledExp {
  ScaledExp(Vec x, const ExpConstants& k, int offset) {
    // Adding this rounds to an integer.
    const Vec rounder = x.Real(std::ldexp(1.5, k.fraction_bits) + offset);
    const Vec rounded = Fma(x, x.Real(std::numbers::log2e), rounder);
    n = rounded - rounder;
    exponents = rounded.As(SizeOf(x.dtype()) == 4 ? DType::kUint32 : DType::kUint64);
    const Vec r = Fma(n, x.Real(-k.ln2_low), Fma(n, x.Real(-k.ln2_high), x));
    unscaled = Polynomial(r, k.polynomial);
  }

  Vec n;
  // Its low bits are n plus the offset.
  Vec exponents;
  Vec unscaled;
};

// Also of float64.
template <Vector Vec>
Vec Exp(Vec argument) {
  const DType dtype = argument.dtype();
  const ExpConstants& k = dtype == DType::kFloat32 ? kExp32 : kExp64;
  const auto general = [&](Vec x) {
    // Reaching 0 by underflow would take a microcode assist, and masked softmax rows are full of
    // it.
    const Vec vanishes = x < x.Real(k.lowest);
    x = Least(x.Real(k.highest), x);
    if (!HasScale(x)) x = Select(vanishes, x.Real(0), x);
    const auto [n, exponents, unscaled] = ScaledExp(x, k, 2 * k.exponent_bias);
    if (HasScale(x)) return Scale(unscaled, n, vanishes);
    // 2^n may be out of range where the result is not. The first half is exact, so this rounds
    // once.
    const Vec half = (exponents >> 1) << k.fraction_bits;
    const Vec rest = (exponents << k.fraction_bits) - half;
    return Select(vanishes, x.Real(0), unscaled * half.As(dtype) * rest.As(dtype));
  };
  const auto quick = [&](Vec x) {
    const auto [n, exponents, unscaled] = ScaledExp(x, k, 0);
    return (unscaled.As(exponents.dtype()) + (exponents << k.fraction_bits)).As(dtype);
  };
  return HasScale(argument) ? general(argument) : QuickBelow(k.moderate, argument, quick, general);
}

template <Vector Vec>
Vec Expm1(Vec x) {
  const ExpParts parts(Greatest(x.Real(-20), Least(x.Real(89), x)));
  return Select(Magnitude(x) < 0x1p-25, x, parts.Scaled(1, 1) * 2);
}

template <Vector Vec>
Vec Sinh(Vec x) {
  const Vec a = MagnitudeUpTo(90, x);
  const ExpParts parts(a);
  const Vec t = parts.MinusOne();
  return CopySign(Select(a > 16, parts.Half(), (t + t / (t + 1)) * 0.5), x);
}

template <Vector Vec>
Vec Cosh(Vec x) {
  const Vec half = ExpParts(MagnitudeUpTo(90, x)).Half();
  return Greatest(x.Real(1), half + x.Real(0.25) / half);
}

template <Vector Vec>
Vec Tanh(Vec x) {
  const Vec t = ExpParts(MagnitudeUpTo(10, x) * 2).MinusOne();
  return CopySign(t / (t + 2), x);
}

// From 1 on, the polynomial is log(erfc(a)).
template <Vector Vec>
Vec Erf(Vec x) {
  const Vec a = MagnitudeUpTo(4, x);
  const Vec near = Polynomial(a * a, {0.12837917, -0.37612626, 0.11283579, -0.026853347,
                                      0.005187162, -0.0007997853, 7.806903e-05});
  const Vec far = Polynomial(
      a - 1, {-1.8496056, -2.63896, -0.8432181, -0.04104715, 0.009046319, -0.0011569681});
  return CopySign(Select(a < 1, Fma(a, near, a), x.Real(1) - Exp(far)), x);
}

// x Φ(x) = max(x, 0) − a Φ(−a) for a = |x|, in which nothing cancels. The polynomial is
// Φ(−a) exp(a² / 2) (a + 3).
template <Vector Vec>
Vec Gelu(Vec x) {
  const Vec a = MagnitudeUpTo(15, x);
  const Vec inverse = x.Real(1) / (a + 3);
  const Vec ratio =
      a * inverse *
      Polynomial((a - 3) * inverse, {0.72908366, -0.50933224, 0.2300194, -0.047255673, -0.010479906,
                                     0.006919677, 0.0010737578, -0.0008959258, -0.00026098327});
  // Exp would magnify the square's rounding.
  const Vec half = a * -0.5;
  const Vec exponent = half * a;
  const Vec corrected = Fma(ratio, Fma(half, a, -exponent), ratio);
  return CopySign(Fma(-corrected, Exp(exponent), Greatest(x, x.Real(0))), x);
}

}  // namespace opkiln::math
