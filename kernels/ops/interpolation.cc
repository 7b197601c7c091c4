#include "kernels/ops/interpolation.h"

#include <algorithm>

#include "kernels/ops/families.h"

namespace opkiln {
namespace {

Value KeysWeight(Value d) {
  constexpr double kA = -0.75;
  return Select(d <= 1, ((kA + 2) * d - (kA + 3)) * d * d + 1,
                ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA);
}

Value MirroredTap(Value tap, int64_t size, bool at_edge) {
  const int64_t period = at_edge ? 2 * size : std::max<int64_t>(2 * (size - 1), 1);
  const Value phase = tap - Floor(tap / period) * period;
  return Min(phase, period - (at_edge ? 1 : 0) - phase);
}

}  // namespace

DType PlaceDType(DType dtype, int64_t reach) {
  const bool is_narrow = Holds(DType::kFloat32, dtype) && reach < 1 << 22;
  return is_narrow ? DType::kFloat32 : DType::kFloat64;
}

// The taps along each spatial axis get an axis of their own, between the channels and the points.
Value InterpolateAt(Value x, const std::vector<Value>& places, int64_t points,
                    Interpolator interpolator, Outside outside) {
  dsl::Builder& builder = x.builder();
  const bool is_nearest = interpolator == Interpolator::kNearest;
  const bool mirrors = outside == Outside::kMirrorAtCentre || outside == Outside::kMirrorAtEdge;
  const auto taps = static_cast<int64_t>(interpolator);
  const DType real = places.front().dtype();
  const Shape result{x.size(0), x.size(1), points};
  if (x.elements() == 0) return builder.Fill(int64_t{0}, is_nearest ? x.dtype() : real, result);

  Shape shape = result;
  shape.insert(shape.begin() + 2, places.size(), taps);
  Shape of_places(shape.size(), 1);
  of_places.front() = x.size(0);
  of_places.back() = points;
  Window window = Window::Dense(x.shape());
  window.strides.push_back(0);
  Value displacement = builder.Fill(int64_t{0}, DType::kInt64);
  Value weight = builder.Fill(1.0, real);
  Value is_inside = builder.Fill(int64_t{1}, DType::kBool);
  for (size_t axis = 2; axis < x.rank(); ++axis) {
    const int64_t size = x.size(axis);
    Value place = Reshape(places[axis - 2], of_places);
    // Further out nothing changes, and an infinite place would have no fraction.
    if (!mirrors) place = Clip(place, -taps, size + taps);
    const Value pixel = is_nearest ? Rint(place) : Floor(place);
    const Value step = Cast(builder.Iota(shape, axis, DType::kInt32) - (taps - 1) / 2, real);
    const Value distance = Abs(place - pixel - step);
    weight = weight * (interpolator == Interpolator::kCubic ? KeysWeight(distance) : 1 - distance);

    const Value tap =
        mirrors ? MirroredTap(pixel + step, size, outside == Outside::kMirrorAtEdge) : pixel + step;
    const Value index = Clip(tap, 0, size - 1);
    is_inside = is_inside & Equal(index, outside == Outside::kZeros ? tap : index);
    displacement =
        displacement + Cast(index, DType::kInt64) * std::exchange(window.strides[axis], 0);
  }
  const Value pixels = Select(is_inside, Gather(x, shape, window, displacement), 0);
  if (is_nearest) return Reshape(pixels, result);
  return Reshape(ReduceSum(Cast(pixels, real) * weight, AxisRange(2, x.rank())), result);
}

}  // namespace opkiln
