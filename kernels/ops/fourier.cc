#include "kernels/ops/fourier.h"

#include <bit>
#include <numbers>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/contraction.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/padding.h"

namespace opkiln {
namespace {

using dsl::Value;

constexpr int64_t kLongestDirectTransform = 64;
constexpr int64_t kLargestRadix = 32;

// The indices along one axis of `shape`, as float64.
Value RealIndices(Value like, const Shape& shape, size_t axis) {
  return Cast(like.builder().Iota(shape, axis, dsl::IndexDType(shape[axis])), DType::kFloat64);
}

// exp(−2πi × steps / period), or for the inverse, its conjugate. The first axis of `steps` is 1.
Value Phasor(Value steps, int64_t period, bool inverse, DType dtype) {
  const Value part = RealIndices(steps, Shape(steps.rank(), 2), 0);
  const double quarter = static_cast<double>(inverse ? -period : period) / 4;
  return CosOfTurn(steps + part * quarter, period, dtype);
}

// `a` may be real.
Value ComplexProduct(Value a, Value b) {
  if (a.size(0) == 1) return a * b;
  const Value sign = Cast(RealIndices(a, Shape(a.rank(), 2), 0) * 2 - 1, a.dtype());
  return MulAdd(a, Slice(b, 0, 0, 1), Flip(a, 0) * Slice(b, 0, 1, 1) * sign);
}

// The real matrix of a complex one has blocks of cos, sin, −sin and cos, each a quarter turn from
// its neighbours.
Value DirectTransform(Value x, bool inverse) {
  const int64_t n = x.size(1);
  const int64_t columns = x.size(2);
  const Shape blocks{2, n, x.size(0), n};
  const auto index = [&](size_t axis) { return RealIndices(x, blocks, axis); };
  const double quarter = static_cast<double>(inverse ? -n : n) / 4;
  const Value matrix =
      CosOfTurn(index(1) * index(3) + (index(0) - index(2)) * quarter, n, x.dtype());
  const int64_t terms = x.size(0) * n;
  return Reshape(MatMul(Reshape(matrix, {2 * n, terms}), Reshape(x, {terms, columns})),
                 {2, n, columns});
}

Value StockhamTransform(Value x, int64_t radix, bool inverse) {
  const int64_t n = x.size(1);
  const int64_t rest = n / radix;
  const int64_t columns = x.size(2);
  const Value first = DirectTransform(Reshape(x, {x.size(0), radix, rest * columns}), inverse);
  const Value turned = Transpose(Reshape(first, {2, radix, rest, columns}), {0, 2, 1, 3});
  const Shape shape{2, rest, radix, columns};
  const Value steps = RealIndices(x, shape, 1) * RealIndices(x, shape, 2);
  const Value twiddled = ComplexProduct(turned, Phasor(steps, n, inverse, x.dtype()));
  return Reshape(FourierTransform(Reshape(twiddled, {2, rest, radix * columns}), inverse),
                 {2, n, columns});
}

// As jk = (j² + k² − (k − j)²) / 2, the transform is a convolution with a chirp, between two
// products with its conjugate.
Value BluesteinTransform(Value x, bool inverse) {
  dsl::Builder& builder = x.builder();
  const int64_t n = x.size(1);
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n - 1)));
  const auto chirp_at = [&](Value index, bool conjugate) {
    const Value square = index * index;
    const Value steps = Cast(square - square / (2 * n) * (2 * n), DType::kFloat64);
    return Phasor(steps, 2 * n, conjugate, x.dtype());
  };
  const Value chirp = chirp_at(builder.Iota({1, n, 1}, 1), inverse);
  const Value index = builder.Iota({1, padded, 1}, 1);
  const Value distance = Min(Min(index, padded - index), n);
  const Value filter = Select(distance < n, chirp_at(distance, !inverse) / padded, 0);
  const Value signal = Completed(ComplexProduct(x, chirp), 1, padded);
  const Value signal_spectrum = FourierTransform(signal, false);
  const Value spectrum = ComplexProduct(signal_spectrum, FourierTransform(filter, false));
  const Value convolved = FourierTransform(spectrum, true);
  if (!builder.status.ok()) return convolved;
  return ComplexProduct(Slice(convolved, 1, 0, n), chirp);
}

}  // namespace

Value CosOfTurn(Value steps, int64_t period, DType dtype) {
  const auto whole = static_cast<double>(period);
  const Value reduced = Abs(steps - Rint(steps * (1 / whole)) * whole);
  const Value complement = (whole / 4 - reduced) * (2 * std::numbers::pi / whole);
  return dsl::Apply(Primitive::kSin, {Cast(complement, dtype)});
}

Value FourierTransform(Value x, bool inverse) {
  const int64_t n = x.size(1);
  if (n <= kLongestDirectTransform) return DirectTransform(x, inverse);
  for (int64_t radix = kLargestRadix; radix > 1; --radix) {
    if (n % radix == 0) return StockhamTransform(x, radix, inverse);
  }
  return BluesteinTransform(x, inverse);
}

}  // namespace opkiln
