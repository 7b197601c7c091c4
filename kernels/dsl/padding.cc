#include "kernels/dsl/padding.h"

#include <numeric>
#include "absl/functional/function_ref.h"
#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/movement.h"

namespace opkiln::dsl {
namespace {

// The inside is a plain copy. Around it are two slabs for each axis, which span the inside on the
// axes before it, and everything on those after. `slab` gets each one's corner and extents. The
// result's axes are in this `order`, if there is one.
Value Surround(Value x, const Borders& borders,
               absl::FunctionRef<Value(const Shape&, const Shape&)> slab, const Shape& order = {}) {
  Shape shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] += borders.before[axis] + borders.after[axis];
  if (!x.builder().Allows(shape)) return x.builder().Fill(int64_t{0}, x.dtype(), shape);
  const Shape stored = order.empty() ? shape : Permute(shape, order);
  Shape strides = Window::Dense(shape).strides;
  for (size_t axis = 0; axis < order.size(); ++axis)
    strides[order[axis]] = Window::Dense(stored).strides[axis];
  const auto at = [&](const Shape& place, Value value) -> Piece {
    return {value,
            {strides, std::inner_product(place.begin(), place.end(), strides.begin(), int64_t{0})}};
  };

  std::vector<Piece> pieces;
  Shape corner(shape.size());
  Shape extents = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto add = [&](int64_t start, int64_t width) {
      corner[axis] = start;
      extents[axis] = width;
      if (NumElements(extents) > 0) pieces.push_back(at(corner, slab(corner, extents)));
    };
    add(0, borders.before[axis]);
    add(borders.before[axis] + x.size(axis), borders.after[axis]);
    corner[axis] = borders.before[axis];
    extents[axis] = x.size(axis);
  }
  pieces.push_back(at(corner, x));
  return Assemble(stored, pieces);
}

Value IntoRange(Value index, int64_t size, Continuation continuation) {
  if (continuation == Continuation::kEdge) return Clip(index, 0, size - 1);
  const Value period = index.builder().Fill(
      continuation == Continuation::kWrap ? size : 2 * (size - 1), index.dtype());
  const Value phase = FloorMod(index, period);
  return continuation == Continuation::kWrap ? phase : Min(phase, period - phase);
}

}  // namespace

Value PadWith(Value x, const Borders& borders, Value fill) {
  return PadAndTranspose(x, borders, fill, {});
}

Value PadAndTranspose(Value x, const Borders& borders, Value fill, const Shape& order) {
  return Surround(
      x, borders, [&](const Shape&, const Shape& extents) { return Expand(fill, extents); }, order);
}

Value Completed(Value x, size_t axis, int64_t grain) {
  Borders borders{Shape(x.rank()), Shape(x.rank())};
  borders.after[axis] = RoundUp(x.size(axis), grain) - x.size(axis);
  return PadWith(x, borders, x.builder().Fill(int64_t{0}, x.dtype()));
}

Value PadFromInside(Value x, const Borders& borders, Continuation continuation) {
  return Surround(x, borders, [&](const Shape& corner, const Shape& extents) {
    Window window = Window::Dense(x.shape());
    Value displacement = x.builder().Fill(int64_t{0}, DType::kInt64);
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      const int64_t start = corner[axis] - borders.before[axis];
      if (start == 0 && extents[axis] == x.size(axis)) continue;
      const Value index =
          IntoRange(x.builder().Iota(extents, axis) + start, x.size(axis), continuation);
      displacement = displacement + index * std::exchange(window.strides[axis], 0);
    }
    return Gather(x, extents, window, displacement);
  });
}

}  // namespace opkiln::dsl
