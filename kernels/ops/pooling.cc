#include <cmath>
#include "kernels/ops/families.h"
#include "kernels/ops/sliding.h"

namespace opkiln {
namespace {

// Up to this many taps are operands of one kernel. More are the terms of a reduction.
constexpr int64_t kFewTaps = 16;

AxisSet SetOf(const Shape& axes) {
  AxisSet set;
  for (int64_t axis : axes) set.set(axis);
  return set;
}

// How the taps of a window become one result.
struct Combiner {
  Primitive primitive;
  Value (*reduce)(Value, AxisSet);
};
constexpr Combiner kGreatest{Primitive::kMax, dsl::ReduceMax};
constexpr Combiner kSum{Primitive::kAdd, dsl::ReduceSum};

// The windows of one call over its first input.
class Pool {
 public:
  explicit Pool(const Arguments& in) : in_(in), axes_(SpatialAxes(in.Desc(0))) {
    in.Require(!axes_.empty(), "the input is ", ToString(in.Desc(0)),
               ", but needs a batch axis, a channel axis and at least one more");
    sliding_ = ReadSliding(in, Permute(in[0].shape(), axes_), in.Ints("kernel_shape"));
    for (size_t i = 0; i < sliding_.size(); ++i) shape_[axes_[i]] = sliding_[i].output;
    in.builder().Allows(shape_);
  }

  // Outer axes come first, which leaves less for the last, where a stride breaks up the vectors.
  Value Combine(const Combiner& combiner, Value terms) const {
    Value x = Padded(terms, IdentityOf(combiner.primitive, terms.dtype()));
    if (!HasWork()) return Nothing(x.dtype());
    if (NumElements(Permute(shape_, axes_)) == 1) {
      for (size_t i = 0; i < axes_.size(); ++i)
        x = Slice(x, axes_[i], 0, sliding_[i].kernel, sliding_[i].dilation);
      return combiner.reduce(x, SetOf(axes_));
    }
    for (size_t begin = 0; begin < axes_.size();) {
      const size_t end = EndOfFewTaps(begin);
      x = end > begin ? CombineTaps(x, combiner.primitive, begin, end)
                      : Squeeze(combiner.reduce(Windows(x, begin), Taps(begin)), Taps(begin));
      begin = std::max(end, begin + 1);
    }
    return x;
  }

  // Each window's greatest, and the index of the first element that is so, or is NaN.
  Results GreatestWithIndices() const {
    constexpr int64_t kNowhere = INT64_MAX;
    Value x = Padded(in_[0], IdentityOf(Primitive::kMax, in_[0].dtype()));
    Value index = Padded(Positions(SetOf(axes_)), kNowhere);
    if (!HasWork()) return {Nothing(x.dtype()), Nothing(DType::kInt64)};
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Value windows = Windows(x, i);
      const Value best = ReduceMax(windows, Taps(i));
      const Value matches = Equal(windows, best) | IsNaN(windows);
      index = Squeeze(ReduceMin(Select(matches, Windows(index, i), kNowhere), Taps(i)), Taps(i));
      x = Squeeze(best, Taps(i));
    }
    const Value within = in_.Bool("storage_order") ? ColumnMajor(index) : index;
    return {x, Select(Equal(index, kNowhere), -1, Positions(~SetOf(axes_)) + within)};
  }

  // How many taps of each window meet the input, or also its padding. What ceil_mode reads past the
  // stated padding is none in PyTorch. It has no dilated averages, and in ONNX's those taps count.
  Value Count(bool with_padding) const {
    const Shape plane = Permute(shape_, axes_);
    const DType dtype = dsl::Working(in_[0].dtype());
    const Shape dilations = in_.Ints("dilations");
    const bool is_dilated = dilations != Shape(dilations.size(), 1);
    double whole = 1;
    Value count = in_.builder().Fill(1.0, dtype);
    Shape spread(shape_.size(), 1);
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Slide& slide = sliding_[i];
      const int64_t before = with_padding ? slide.before : 0;
      const int64_t padding = is_dilated ? slide.overhang() : slide.after;
      const int64_t after = with_padding ? padding : 0;
      if (before == slide.before && after >= slide.overhang()) {
        whole *= static_cast<double>(slide.kernel);
        continue;
      }
      // Vector units divide only floats, whose quotients round down rightly up to these sizes.
      const int64_t reach = slide.before + slide.size + slide.after + slide.span() + slide.stride;
      const DType exact = reach < 1 << 22 ? DType::kFloat32 : DType::kFloat64;
      const Value place = Cast(in_.builder().Iota(plane, i, dsl::IndexDType(reach)), exact);
      const Value start = place * slide.stride - slide.before;
      const auto taps_below = [&](int64_t limit) {
        return Clip(Floor((limit + slide.dilation - 1 - start) / slide.dilation), 0, slide.kernel);
      };
      count = count * Cast(taps_below(slide.size + after) - taps_below(-before), dtype);
      spread[axes_[i]] = slide.output;
    }
    return count.rank() == 0 ? in_.builder().Fill(whole, dtype) : Reshape(count * whole, spread);
  }

  bool EachWindowMeetsInput() const {
    return std::ranges::all_of(sliding_, [](const Slide& slide) {
      return slide.dilation == 1 && slide.before < slide.kernel && slide.overhang() < slide.kernel;
    });
  }

  bool HasWork() const { return in_.ok() && NumElements(shape_) > 0; }

 private:
  Value Nothing(DType dtype) const { return in_.builder().Fill(int64_t{0}, dtype, shape_); }

  Value Padded(Value x, Number fill) const {
    return PadWith(x, BordersOf(sliding_, axes_, x.rank()), in_.builder().Fill(fill, x.dtype()));
  }

  bool JumpsAlongVectors(size_t i) const {
    return axes_[i] + 1 == std::ssize(shape_) && sliding_[i].stride > 1;
  }

  size_t EndOfFewTaps(size_t begin) const {
    size_t end = begin;
    for (int64_t taps = 1; end < axes_.size(); ++end) {
      taps *= sliding_[end].kernel;
      if (taps > kFewTaps || (end > begin && JumpsAlongVectors(end))) break;
    }
    return end;
  }

  // One formula over a view for each tap. It groups them as going an axis at a time would.
  Value CombineTaps(Value x, Primitive primitive, size_t begin, size_t end) const {
    if (begin == end) return x;
    const Slide& slide = sliding_[end - 1];
    const auto tap = [&](int64_t number) {
      const Value view =
          Slice(x, axes_[end - 1], number * slide.dilation, slide.output, slide.stride);
      return CombineTaps(view, primitive, begin, end - 1);
    };
    Value result = tap(0);
    for (int64_t next = 1; next < slide.kernel; ++next)
      result = dsl::Apply(primitive, {result, tap(next)});
    return result;
  }

  // Where Windows puts the taps. Vectors run along them only if the results are not neighbours.
  size_t TapAxis(size_t i) const { return axes_[i] + (JumpsAlongVectors(i) ? 1 : 0); }
  AxisSet Taps(size_t i) const { return AxisSet().set(TapAxis(i)); }

  // A view with one more axis, for the taps along spatial axis `i`.
  Value Windows(Value x, size_t i) const {
    const Slide& slide = sliding_[i];
    auto [source, window] = Unwrap(x);
    Shape shape = x.shape();
    const int64_t stride = window.strides[axes_[i]];
    shape[axes_[i]] = slide.output;
    window.strides[axes_[i]] = stride * slide.stride;
    shape.insert(shape.begin() + TapAxis(i), slide.kernel);
    window.strides.insert(window.strides.begin() + TapAxis(i), stride * slide.dilation);
    return View(source, shape, window);
  }

  // The part of each element's flat index that `axes` make.
  Value Positions(AxisSet axes) const {
    const Shape shape = in_[0].shape();
    const Shape strides = Window::Dense(shape).strides;
    Value sum = in_.builder().Fill(int64_t{0}, DType::kInt64);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (axes[axis]) sum = sum + in_.builder().Iota(shape, axis) * strides[axis];
    }
    return sum;
  }

  // The same place, counted with the first spatial axis fastest.
  Value ColumnMajor(Value index) const {
    const Shape strides = Window::Dense(in_[0].shape()).strides;
    Value turned = in_.builder().Fill(int64_t{0}, DType::kInt64);
    int64_t stride = strides[axes_.back()];
    for (int64_t axis : axes_) {
      const Value coordinate = index / strides[axis];
      index = index - coordinate * strides[axis];
      turned = turned + coordinate * stride;
      stride *= in_[0].size(axis);
    }
    return turned;
  }

  const Arguments& in_;
  const Shape axes_;
  Sliding sliding_;
  // Of the result.
  Shape shape_ = in_[0].shape();
};

Results MaxPool(const Arguments& in) {
  const Pool pool(in);
  if (!in.ok()) return {};
  if (in.outputs() > 1) return pool.GreatestWithIndices();
  // A positive scale keeps the order, so the greatest of what was dequantised is that of its bytes.
  std::optional<dsl::Quantised> bytes = QuantisedOf(in[0]);
  const bool is_uniform = bytes && bytes->IsUniformAlong(~AxisSet());
  const double scale = is_uniform ? KnownValue(bytes->scale).value_or(0) : 0;
  if (!std::isfinite(scale) || scale <= 0 || !pool.EachWindowMeetsInput())
    return {pool.Combine(kGreatest, in[0])};
  bytes->codes = pool.Combine(kGreatest, bytes->codes);
  return {Dequantise(*bytes, DType::kFloat32)};
}

Results AveragePool(const Arguments& in) {
  const Pool pool(in);
  if (!in.ok()) return {};
  const Value sum = pool.Combine(kSum, in[0]);
  return {pool.HasWork() ? sum / pool.Count(in.Bool("count_include_pad")) : sum};
}

// The powers are in float64, where those of a narrower float seldom overflow or vanish.
template <typename Sum>
Value PooledNorm(const Arguments& in, Sum sum) {
  const int64_t p = in.Int("p");
  in.Require(p > 0, "p is ", p, ", but must be at least 1");
  if (p <= 1) return sum(Abs(in[0]));
  const Value x = Cast(in[0], DType::kFloat64);
  const auto power = [](Value base, double to) { return dsl::Apply(Primitive::kPow, {base, to}); };
  const auto order = static_cast<double>(p);
  const Value norm = p == 2 ? Sqrt(sum(x * x)) : power(sum(power(Abs(x), order)), 1 / order);
  return RoundLater(norm, in[0].dtype());
}

Results LpPool(const Arguments& in) {
  const Pool pool(in);
  if (!in.ok()) return {};
  return {PooledNorm(in, [&](Value terms) { return pool.Combine(kSum, terms); })};
}

// MaxPool's indices count the original elements, and another dtype may have another C0.
Blocks BlocksForPool(const Graph::Node& node, absl::Span<const TensorDesc> /*inputs*/) {
  return node.outputs > 1 || node.out_dtype ? Blocks::kRefused : Blocks::kTaken;
}

AxisSet AxesOfGlobalPool(const Arguments& in) {
  in.Require(in[0].rank() >= 2, "the input is ", ToString(in.Desc(0)),
             ", but needs a batch axis and a channel axis");
  return SetOf(SpatialAxes(in.Desc(0)));
}

Results GlobalLpPool(const Arguments& in) {
  const AxisSet axes = AxesOfGlobalPool(in);
  return {PooledNorm(in, [&](Value terms) { return ReduceSum(terms, axes); })};
}

Operator Global(absl::string_view name, absl::string_view summary, DTypeSet dtypes,
                Value (*reduce)(Value, AxisSet)) {
  auto define = [reduce](const Arguments& in) {
    return Results{reduce(in[0], AxesOfGlobalPool(in))};
  };
  return {name, summary, {{"X", dtypes}}, {"Y"}, {}, define, Layouts::kChannelwise, BlocksForPool};
}

}  // namespace

std::vector<Operator> PoolingOperators() {
  const AttributeDef kernel_shape{"kernel_shape", AttributeType::kIntList};
  const AttributeDef ceil_mode{"ceil_mode", AttributeType::kBool, 0};
  const AttributeDef p{"p", AttributeType::kInt, 2};
  return {
      {.name = "MaxPool",
       .summary = "The greatest of each window, and its flat index in X. NaN propagates, and "
                  "padding never wins: a window of padding alone gives the least value and index "
                  "-1. The index is that of the first of equals, where -0 equals +0, and counts "
                  "the elements of X in its plain format.",
       .inputs = {{"X", kNumbers}},
       .outputs = {"Y", "Indices"},
       .attributes =
           SlidingAttributes({kernel_shape, ceil_mode, {"storage_order", AttributeType::kBool, 0}}),
       .define = MaxPool,
       .layouts = Layouts::kChannelwise,
       .blocks = BlocksForPool},
      {.name = "AveragePool",
       .summary = "The mean of each window. A window that counts nothing gives NaN. With ceil_mode "
                  "and count_include_pad, what a window reads past the stated padding does not "
                  "count, as in PyTorch and ONNX Runtime. With dilations it does count, as in "
                  "ONNX's reference and tests.",
       .inputs = {{"X", kFloats}},
       .outputs = {"Y"},
       .attributes = SlidingAttributes(
           {kernel_shape, ceil_mode, {"count_include_pad", AttributeType::kBool, 0}}),
       .define = AveragePool,
       .layouts = Layouts::kChannelwise,
       .blocks = BlocksForPool},
      {.name = "LpPool",
       .summary = "The p-norm of each window. It computes in float64.",
       .inputs = {{"X", kFloats}},
       .outputs = {"Y"},
       .attributes = SlidingAttributes({kernel_shape, ceil_mode, p}),
       .define = LpPool,
       .layouts = Layouts::kChannelwise,
       .blocks = BlocksForPool},
      Global("GlobalMaxPool", "The greatest of each channel of each instance.", kNumbers,
             dsl::ReduceMax),
      Global("GlobalAveragePool", "The mean of each channel of each instance.", kFloats,
             dsl::ReduceMean),
      {.name = "GlobalLpPool",
       .summary = "The p-norm of each channel of each instance. It computes in float64.",
       .inputs = {{"X", kFloats}},
       .outputs = {"Y"},
       .attributes = {p},
       .define = GlobalLpPool,
       .layouts = Layouts::kChannelwise,
       .blocks = BlocksForPool},
  };
}

}  // namespace opkiln
