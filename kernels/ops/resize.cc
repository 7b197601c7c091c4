#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/dsl/rounding.h"
#include "kernels/ops/families.h"

namespace opkiln {
namespace {

// Up to this many taps are operands of one kernel. More are the terms of a reduction.
constexpr int64_t kFewResizeTaps = 8;
// Far past any size that CheckSizes allows, and still an int64.
constexpr double kAbsurdSize = 0x1p62;

// What becomes of one axis.
struct Scaling {
  size_t axis = 0;
  int64_t size = 0;
  int64_t output = 0;
  // The scale is `to` / `from`.
  double to = 1;
  double from = 1;
  // The region of interest, as shares of the axis.
  double start = 0;
  double end = 1;

  // The output's size before it was made whole.
  double width() const { return static_cast<double>(size) * to / from; }
  bool changes() const { return to != from || start != 0 || end != 1; }
};

std::vector<double> FloatsOf(const Arguments& in, absl::string_view name) {
  return in.Given(name) ? in.Floats(name) : std::vector<double>();
}

bool HasLength(const Arguments& in, absl::string_view name, size_t length, size_t wanted) {
  if (length == wanted) return in.ok();
  return in.Require(
      false, name, " has ", length, " values, but needs ", wanted, " for ",
      in.Ints("axes").empty() ? ToString(in.Desc(0)) : "axes " + ToString(in.Ints("axes")));
}

// An exporter rounds the scale that it means, such as 1/3 or 1.2, to float32. Taken literally, that
// puts coordinates that should be whole just below, and `floor` picks the element before. So a
// scale stands for the simple fraction that rounds to it. With a product of its terms this small,
// there is at most one, and it is a convergent of the scale's continued fraction.
void RecoverFraction(Scaling& scaling) {
  constexpr double kLargestProduct = 0x1p22;
  std::array numerators{0.0, 1.0};
  std::array denominators{1.0, 0.0};
  double dividend = scaling.to;
  double divisor = 1;
  while (divisor != 0) {
    const double rest = std::fmod(dividend, divisor);
    const double term = std::round((dividend - rest) / divisor);
    numerators = {numerators[1], term * numerators[1] + numerators[0]};
    denominators = {denominators[1], term * denominators[1] + denominators[0]};
    if (numerators[1] * denominators[1] > kLargestProduct) return;
    if (static_cast<float>(numerators[1] / denominators[1]) == scaling.to) {
      scaling.to = numerators[1];
      scaling.from = denominators[1];
      return;
    }
    dividend = std::exchange(divisor, rest);
  }
}

// Scales are float32, and so is their product with a size: 10 × 0.7 is 7.
void ReadScales(const Arguments& in, std::vector<Scaling>& scalings) {
  const std::vector<double> scales = FloatsOf(in, "scales");
  if (!HasLength(in, "scales", scales.size(), scalings.size())) return;
  for (size_t i = 0; i < scales.size(); ++i) {
    const bool is_sane = scales[i] > 0 && scales[i] < kAbsurdSize;
    if (!is_sane) {
      in.Require(false, "scales is [", absl::StrJoin(scales, ","),
                 "], but each must be above 0 and below 2^62");
      return;
    }
    scalings[i].to = static_cast<float>(scales[i]);
    const double width = std::min(scalings[i].width(), kAbsurdSize);
    scalings[i].output = static_cast<int64_t>(width < 0x1p20 ? static_cast<float>(width) : width);
    RecoverFraction(scalings[i]);
  }
}

void ReadSizes(const Arguments& in, std::vector<Scaling>& scalings) {
  const Shape sizes = in.Ints("sizes");
  if (!HasLength(in, "sizes", sizes.size(), scalings.size()) || !in.builder().Allows(sizes)) return;
  const std::string& policy = in.String("keep_aspect_ratio_policy");
  std::optional<Scaling> ruling;
  for (size_t i = 0; i < sizes.size(); ++i) {
    Scaling& scaling = scalings[i];
    scaling.output = sizes[i];
    if (scaling.size == 0) continue;
    scaling.to = static_cast<double>(sizes[i]);
    scaling.from = static_cast<double>(scaling.size);
    if (!ruling ||
        (scaling.to * ruling->from < ruling->to * scaling.from) == (policy == "not_larger"))
      ruling = scaling;
  }
  if (policy == "stretch" || !ruling) return;
  for (Scaling& scaling : scalings) {
    scaling.to = ruling->to;
    scaling.from = ruling->from;
    scaling.output = std::llround(std::min(scaling.width(), kAbsurdSize));
  }
}

bool Crops(const Arguments& in) {
  return in.String("coordinate_transformation_mode") == "tf_crop_and_resize";
}

void ReadRegion(const Arguments& in, std::vector<Scaling>& scalings) {
  const std::vector<double> roi = FloatsOf(in, "roi");
  if (!HasLength(in, "roi", roi.size(), 2 * scalings.size())) return;
  in.Require(std::ranges::all_of(roi, [](double share) { return std::isfinite(share); }),
             "roi is [", absl::StrJoin(roi, ","), "], but must be finite");
  for (size_t i = 0; i < scalings.size(); ++i) {
    scalings[i].start = roi[i];
    scalings[i].end = roi[scalings.size() + i];
  }
}

std::vector<Scaling> ReadScalings(const Arguments& in) {
  const Shape axes = in.Ints("axes").empty() ? EveryAxis(in[0].rank()) : in.AxisList("axes", in[0]);
  const bool has_sizes = !in.Ints("sizes").empty();
  const bool has_scales = !FloatsOf(in, "scales").empty();
  if (!in.Require(has_sizes != has_scales || (axes.empty() && !has_sizes),
                  "it needs exactly one of scales and sizes")) {
    return {};
  }
  std::vector<Scaling> scalings;
  for (int64_t axis : axes) scalings.push_back({static_cast<size_t>(axis), in[0].size(axis)});
  (has_sizes ? ReadSizes : ReadScales)(in, scalings);
  if (Crops(in)) ReadRegion(in, scalings);
  return scalings;
}

// Where each result lies in the input: a float64 list. Each formula divides only once, so that a
// coordinate which should be whole, or a half, is exactly so.
Value Coordinates(const Arguments& in, const Scaling& scaling) {
  const std::string& mode = in.String("coordinate_transformation_mode");
  const Value index = Cast(in.builder().Iota({scaling.output}, 0), DType::kFloat64);
  const auto last = static_cast<double>(scaling.size - 1);
  const auto unscaled = [&](double shift) { return (index + shift) * scaling.from / scaling.to; };
  if (Crops(in) && scaling.output == 1) return index + (scaling.start + scaling.end) * last / 2;
  if (scaling.output == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel"))
    return index;
  if (Crops(in) || mode == "align_corners") {
    const auto steps = static_cast<double>(scaling.output - 1);
    return ((steps - index) * scaling.start + index * scaling.end) * last / steps;
  }
  if (mode == "asymmetric") return unscaled(0);
  if (mode == "tf_half_pixel_for_nn") return unscaled(0.5);
  if (mode != "half_pixel_symmetric") return unscaled(0.5) - 0.5;
  return unscaled(static_cast<double>(1 - scaling.output) / 2) + last / 2;
}

Value Nearest(const Arguments& in, Value coordinates) {
  const std::string& mode = in.String("nearest_mode");
  if (mode == "floor") return Floor(coordinates);
  if (mode == "ceil") return -Floor(-coordinates);
  return mode == "round_prefer_ceil" ? Floor(coordinates + 0.5) : -Floor(0.5 - coordinates);
}

// The filter's weight at a distance that is not negative.
Value Filter(const Arguments& in, Value distance) {
  if (in.String("mode") == "linear") return Max(1 - distance, 0);
  const double a = in.Float("cubic_coeff_a");
  const Value near = (distance - 1) * (((a + 2) * distance - 1) * distance - 1);
  const Value far = a * (distance - 1) * (distance - 2) * (distance - 2);
  return Select(distance < 1, near, Select(distance < 2, far, 0));
}

// A table of [taps, results] for each of the two.
struct Taps {
  Value places;
  Value weights;
};

Taps TapsOf(const Arguments& in, const Scaling& scaling) {
  const double squeeze = in.Bool("antialias") ? std::min(scaling.to / scaling.from, 1.0) : 1;
  const double reach = std::ceil((in.String("mode") == "linear" ? 1 : 2) / squeeze);
  const Value tap = in.builder().Iota({2 * static_cast<int64_t>(reach), 1}, 0);
  const Value coordinates = Coordinates(in, scaling);
  const Value places = Floor(coordinates) + (Cast(tap, DType::kFloat64) + (1 - reach));
  Value weights = Filter(in, Abs(places - coordinates) * squeeze);
  const bool excludes = in.Bool("exclude_outside");
  if (excludes) weights = Select((places >= 0) & (places < scaling.size), weights, 0);
  if (excludes || squeeze < 1) {
    const Value total = ReduceSum(weights, AxisSet().set(0));
    weights = Select(Equal(total, 0), 0, weights / total);
  }
  return {places, weights};
}

// Resizes one axis. Its tables are small beside the tensor, and are made once.
class AxisResizer {
 public:
  AxisResizer(Value x, const Scaling& scaling) : x_(x), scaling_(scaling) {}

  Value Pick(Value places) const { return Read(Displacements(places), 0, std::nullopt); }

  Value Blend(const Taps& taps) const {
    const Value displacements = Displacements(taps.places);
    const Value weights = Cast(taps.weights, dsl::Working(x_.dtype()));
    const auto terms = [&](int64_t first, std::optional<int64_t> count) {
      const Value weight = Rows(weights, first, count);
      // An infinity or a NaN that has no weight has no effect.
      return Select(Equal(weight, 0), 0, Read(displacements, first, count) * weight);
    };
    const int64_t count = taps.places.size(0);
    const AxisSet tap_axis = AxisSet().set(scaling_.axis);
    if (count > kFewResizeTaps) return Squeeze(ReduceSum(terms(0, count), tap_axis), tap_axis);
    Value sum = terms(0, std::nullopt);
    for (int64_t tap = 1; tap < count; ++tap) sum = sum + terms(tap, std::nullopt);
    return sum;
  }

 private:
  // The edges repeat.
  Value Displacements(Value places) const {
    return Clip(Cast(places, DType::kInt64), 0, scaling_.size - 1) *
           Window::Dense(x_.shape()).strides[scaling_.axis];
  }

  // One row of a table along the axis, or `count` rows along a new axis before it.
  Value Rows(Value table, int64_t first, std::optional<int64_t> count) const {
    Shape shape(x_.rank() - scaling_.axis, 1);
    shape.front() = scaling_.output;
    if (count) shape.insert(shape.begin(), *count);
    return View(table, shape, {Window::Dense(shape).strides, first * scaling_.output});
  }

  Value Read(Value displacements, int64_t first, std::optional<int64_t> count) const {
    Shape shape = x_.shape();
    Window window = Window::Dense(shape);
    shape[scaling_.axis] = scaling_.output;
    window.strides[scaling_.axis] = 0;
    if (count) {
      shape.insert(shape.begin() + scaling_.axis, *count);
      window.strides.insert(window.strides.begin() + scaling_.axis, 0);
    }
    return Gather(x_, shape, window, Rows(displacements, first, count));
  }

  Value x_;
  Scaling scaling_;
};

Value Interpolate(const Arguments& in, const std::vector<Scaling>& scalings) {
  const DType dtype = in[0].dtype();
  const DType real = SizeOf(dtype) <= 2 ? DType::kFloat32 : DType::kFloat64;
  Value y = IsFloat(dtype) ? in[0] : Cast(in[0], real);
  for (const Scaling& scaling : scalings) {
    const Taps taps = TapsOf(in, scaling);
    if (in.ok()) y = AxisResizer(y, scaling).Blend(taps);
  }
  return IsFloat(dtype) ? y : Cast(y, dtype, dsl::Rounding::kTiesToEven);
}

Value Extrapolate(const Arguments& in, const Scaling& scaling, Value y) {
  const Value coordinates = Coordinates(in, scaling);
  const Value is_inside = (coordinates >= 0) & (coordinates <= scaling.size - 1);
  const Value outside = in.builder().Fill(in.Float("extrapolation_value"), DType::kFloat64);
  return Select(AlongAxis(is_inside, scaling.axis, y.rank()), y,
                Cast(outside, y.dtype(), dsl::Rounding::kTiesToEven));
}

Results Resize(const Arguments& in) {
  Value y = in[0];
  const bool picks = in.String("mode") == "nearest";
  in.Require(picks || y.dtype() != DType::kBool, "a bool can only be resized by mode nearest");
  std::vector<Scaling> scalings = ReadScalings(in);
  Shape shape = y.shape();
  for (const Scaling& scaling : scalings) shape[scaling.axis] = scaling.output;
  if (!in.builder().Allows(shape)) return {};
  if (NumElements(shape) == 0) return {in.builder().Fill(int64_t{0}, y.dtype(), shape)};
  if (y.elements() == 0) {
    in.Require(false, "cannot make ", ToString(shape), " from ", ToString(in.Desc(0)),
               ", which is empty");
    return {};
  }
  std::erase_if(scalings, [](const Scaling& scaling) { return !scaling.changes(); });
  // A scale such as 1.1 may leave a small tensor's shape, and then exporters expect its elements.
  if (scalings.empty() || (shape == y.shape() && !Crops(in))) return {y};
  // The last axis is read an element at a time, so its turn comes when the tensor is smallest.
  std::ranges::sort(scalings, {}, [&](const Scaling& scaling) {
    const int turn = scaling.output < scaling.size ? -1 : 1;
    return std::pair(scaling.axis + 1 == shape.size() ? 0 : turn, scaling.axis);
  });
  if (picks) {
    for (const Scaling& scaling : scalings) {
      if (in.ok()) y = AxisResizer(y, scaling).Pick(Nearest(in, Coordinates(in, scaling)));
    }
  } else {
    y = Interpolate(in, scalings);
  }
  for (const Scaling& scaling : scalings)
    y = Crops(in) && in.ok() ? Extrapolate(in, scaling, y) : y;
  return {y};
}

}  // namespace

std::vector<Operator> ResizeOperators() {
  return {
      {.name = "Resize",
       .summary =
           "X at another size, from the nearest elements or a linear or cubic blend of them. "
           "Coordinates and weights are computed in float64, and an element without weight has no "
           "effect. A size is the floor of its float32 product with the scale, whatever roi is, so "
           "10 * 0.7 gives 7. A scale stands for the fraction that was rounded to it, such as 1/3 "
           "or 6/5, if that fraction's terms multiply to at most 2^22. So nearest by 1/3, with "
           "asymmetric and floor, picks elements 0, 3 and 6. ONNX's reference takes the float32 "
           "literally, and the element "
           "before is sometimes picked by PyTorch (by 2.7) and ONNX Runtime (by 1.2). Unless it "
           "crops, a result of X's shape is X even by a scale of 1.1, as in ONNX Runtime and "
           "PyTorch's nearest, where ONNX's reference resamples. Integers blend in float32, or "
           "from 32 bits on in float64, then round to even and saturate.",
       .inputs = {{"X", kAllDTypes},
                  Deciding("roi", Presence::kOptional, AttributeType::kFloatList),
                  Deciding("scales", Presence::kOptional, AttributeType::kFloatList),
                  Deciding("sizes", Presence::kOptional)},
       .outputs = {"Y"},
       .attributes =
           {Choice("mode", {"nearest", "linear", "cubic"}),
            Choice("coordinate_transformation_mode",
                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                    "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}),
            Choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
            Choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}),
            Optional("axes", AttributeType::kIntList),
            {"antialias", AttributeType::kBool, 0},
            {"cubic_coeff_a", AttributeType::kFloat, -0.75},
            {"exclude_outside", AttributeType::kBool, 0},
            {"extrapolation_value", AttributeType::kFloat, 0.0}},
       .define = Resize},
  };
}

}  // namespace opkiln
