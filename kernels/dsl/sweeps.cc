#include "kernels/dsl/sweeps.h"

#include "kernels/dsl/arithmetic.h"

namespace opkiln::dsl {
namespace {

Value Reduce(Primitive combiner, Value x, AxisSet axes) {
  if (axes.none() && x.rank() > 0) return x;
  const DType working = Working(x.dtype());
  Stage stage{{Primitive::kReduce, working, {x.HeldAs(working)}, 0, combiner}, x.shape()};
  stage.axes = axes;
  for (size_t axis = 0; axis < stage.shape.size(); ++axis) {
    if (axes[axis]) stage.shape[axis] = 1;
  }
  const Value result(x.builder(), std::move(stage), x.dtype());
  // The least of no bools is 255 until it is a bool again.
  return x.dtype() == DType::kBool ? Cast(result, DType::kBool) : result;
}

// An int64 of the same order.
Value SortKey(Value x) {
  if (x.dtype() == DType::kUint64) return Bitcast(x, DType::kInt64) ^ INT64_MIN;
  if (!IsFloat(x.dtype())) return Cast(x, DType::kInt64);
  const Value real = Cast(x, Working(x.dtype())) + 0;
  const Value bits = Bitcast(real, SignedOfSize(real.dtype()));
  const Number highest = IdentityOf(Primitive::kMin, bits.dtype());
  return Cast(Select(IsNaN(real), highest, Select(bits < 0, bits ^ highest, bits)), DType::kInt64);
}

}  // namespace

Value ReduceSum(Value x, AxisSet axes) { return Reduce(Primitive::kAdd, x, axes); }
Value ReduceProd(Value x, AxisSet axes) { return Reduce(Primitive::kMul, x, axes); }
Value ReduceMax(Value x, AxisSet axes) { return Reduce(Primitive::kMax, x, axes); }
Value ReduceMin(Value x, AxisSet axes) { return Reduce(Primitive::kMin, x, axes); }
Value ReduceMaxNumber(Value x, AxisSet axes) { return Reduce(Primitive::kMaxNumber, x, axes); }

Value IndexOf(Value extreme, Value x, size_t axis, bool last) {
  const Value matches = IsFloat(x.dtype()) ? Equal(x, extreme) | IsNaN(x) : Equal(x, extreme);
  const Value index = x.builder().Iota(x.shape(), axis, IndexDType(x.size(axis)));
  return last ? ReduceMax(Select(matches, index, -1), AxisSet().set(axis))
              : ReduceMin(Select(matches, index, x.size(axis)), AxisSet().set(axis));
}

Value RunningSum(Value x, size_t axis) {
  if (x.size(axis) <= 1) return x;
  // Within a vector, each sum groups its terms differently. In float32 the roundings would show: a
  // sum could fall where a zero is added.
  const bool is_row = Window::Dense(x.shape()).strides[axis] == 1;
  const bool widens = is_row && x.dtype() == DType::kFloat32;
  const DType working = widens ? DType::kFloat64 : Working(x.dtype());
  Stage stage{{Primitive::kScan, working, {x.HeldAs(working)}}, x.shape()};
  stage.axes.set(axis);
  const Value sums(x.builder(), std::move(stage), x.dtype());
  return widens ? Cast(sums, x.dtype()) : sums;
}

Value SortedIndices(Value x, size_t axis, int64_t count, bool descending) {
  Builder& builder = x.builder();
  Shape shape = x.shape();
  shape[axis] = count;
  if (x.size(axis) == 1 || count == 0) return builder.Fill(int64_t{0}, DType::kInt64, shape);
  const Value keys = descending ? ~SortKey(x) : SortKey(x);
  Stage stage{
      {Primitive::kSort, DType::kInt64, {keys.id(), builder.Fill(count, DType::kInt64).id()}},
      shape};
  stage.axes.set(axis);
  return {builder, std::move(stage), DType::kInt64};
}

}  // namespace opkiln::dsl
