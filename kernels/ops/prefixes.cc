#include "kernels/ops/prefixes.h"

#include <cmath>
#include <numbers>

#include "kernels/ops/families.h"

namespace opkiln {
namespace {

// `combine` is associative.
Value Prefixes(Value x, size_t axis, Value (*combine)(Value, Value)) {
  const Shape shape = x.shape();
  const int64_t size = shape[axis];
  if (size <= 1 || x.elements() == 0) return x;
  const auto from = [&](int64_t start, int64_t count) { return Slice(x, axis, start, count, 2); };
  const auto to = [&](int64_t start) {
    Window window = Window::Dense(shape);
    window.offset = start * window.strides[axis];
    window.strides[axis] *= 2;
    return window;
  };
  const Value evens = from(0, size / 2);
  const Value odds = Prefixes(combine(evens, from(1, size / 2)), axis, combine);
  const Value before = Slice(odds, axis, 0, (size - 1) / 2);
  return dsl::Assemble(
      shape,
      {{from(0, 1), to(0)}, {odds, to(1)}, {combine(before, from(2, (size - 1) / 2)), to(2)}});
}

Value ProductOfPair(Value a, Value b) { return a * b; }

Value LogSumExpOfPair(Value a, Value b) {
  const Value greater = Max(a, b);
  return Select(Abs(greater) < INFINITY, greater + Log1p(Exp(Min(a, b) - greater)), greater);
}

// x × 2^exponent, of float64s. Either half of the exponent is a normal float's.
Value TimesPowerOfTwo(Value x, Value exponent) {
  const auto power = [](Value whole) {
    const Value field = Cast(whole + 1023, DType::kInt64);
    return Bitcast(dsl::Apply(Primitive::kShiftLeft, {field, 52}), DType::kFloat64);
  };
  const Value total = Clip(exponent, -2044, 2044);
  const Value half = Floor(total / 2);
  const Value scaled = x * power(half);
  return scaled * power(total - half);
}

}  // namespace

// A run of factors could overflow where no product from the start does. So each factor is first
// scaled by a power of two that keeps the running product near 1, and then so is that of any run.
Value RunningProduct(Value x, size_t axis) {
  if (!IsFloat(x.dtype()) || x.size(axis) <= 1) return Prefixes(x, axis, ProductOfPair);
  const Value factors = Cast(x, DType::kFloat64);
  const Value logs = Log(Abs(factors)) * std::numbers::log2e;
  const Value exponents = Rint(RunningSum(Select(Abs(logs) < INFINITY, logs, 0), axis));
  Shape first = x.shape();
  first[axis] = 1;
  const Value earlier = dsl::Concat(
      {x.builder().Fill(0.0, DType::kFloat64, first), Slice(exponents, axis, 0, x.size(axis) - 1)},
      axis);
  const Value near_one =
      Prefixes(TimesPowerOfTwo(factors, earlier - exponents), axis, ProductOfPair);
  return RoundLater(TimesPowerOfTwo(near_one, exponents), x.dtype());
}

// In float64, each level's math is two calls and not two long formulas, which keeps plans small.
Value RunningLogSumExp(Value x, size_t axis) {
  return RoundLater(Prefixes(Cast(x, DType::kFloat64), axis, LogSumExpOfPair), x.dtype());
}

}  // namespace opkiln
