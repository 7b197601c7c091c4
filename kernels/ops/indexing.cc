#include <cmath>

#include "kernels/ops/families.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

Shape Joined(std::initializer_list<Shape> parts) {
  Shape shape;
  for (const Shape& part : parts) shape.insert(shape.end(), part.begin(), part.end());
  return shape;
}

Results Gather(const Arguments& in) {
  const Value x = in[0];
  const size_t axis = in.Axis("axis", x);
  if (!in.ok()) return {};
  const Shape outer = SizesOf(x, 0, axis);
  const Shape inner = SizesOf(x, axis + 1, x.rank());
  const int64_t slice = NumElements(inner);
  const int64_t count = in[1].elements();
  const Value index = CheckIndex(Reshape(in[1], {count, 1}), x.size(axis));
  const Value slices =
      Gather(x, {NumElements(outer), count, slice}, {{x.size(axis) * slice, 0, 1}}, index * slice);
  return {Reshape(slices, Joined({outer, in[1].shape(), inner}))};
}

// The axis along which each of the indices stands for one element of the data.
size_t CheckElementIndices(const Arguments& in) {
  const size_t axis = in.Axis("axis", in[0]);
  bool fits = in[1].rank() == in[0].rank();
  for (size_t i = 0; fits && i < in[0].rank(); ++i)
    fits = i == axis || in[1].size(i) <= in[0].size(i);
  in.Require(fits, "indices is ", ToString(in[1].desc()), ", but needs the rank of ",
             ToString(in[0].desc()), ", and no larger size but along axis ", axis);
  return axis;
}

Results GatherElements(const Arguments& in) {
  const size_t axis = CheckElementIndices(in);
  if (!in.ok()) return {};
  return {GatherAlong(in[0], axis, CheckIndex(in[1], in[0].size(axis)))};
}

// The slices of the data that the last axis of the indices picks, after some shared batch axes.
struct Slices {
  Shape shape;
  // The same as batches, picks and the elements of one slice.
  Shape flat;
  Window window;
  Value displacement;
};

std::optional<Slices> PickSlices(const Arguments& in, int64_t batch_axes) {
  const Value x = in[0];
  const Value indices = in[1];
  const auto rank = static_cast<int64_t>(x.rank());
  in.Require(rank > 0 && indices.rank() > 0, "data and indices need at least one axis each");
  if (!in.Require(
          batch_axes >= 0 && batch_axes < std::min(rank, static_cast<int64_t>(indices.rank())),
          "batch_dims is ", batch_axes, ", but must be from 0 to below the rank of each input")) {
    return std::nullopt;
  }
  const int64_t depth = indices.shape().back();
  const Shape batches = SizesOf(x, 0, batch_axes);
  in.Require(SizesOf(indices, 0, batch_axes) == batches, "indices is ", ToString(indices.desc()),
             ", but must start with the batch axes ", ToString(batches));
  if (!in.Require(depth <= rank - batch_axes, "indices ", ToString(indices.desc()), " name ", depth,
                  " axes, but ", ToString(x.desc()), " has only ", rank - batch_axes,
                  " to index")) {
    return std::nullopt;
  }
  const Shape picks = SizesOf(indices, batch_axes, indices.rank() - 1);
  const Shape slice = SizesOf(x, batch_axes + depth, rank);
  const Shape flat{NumElements(batches), NumElements(picks), NumElements(slice)};
  const Shape strides = Window::Dense(x.shape()).strides;
  Value displacement = in.builder().Fill(int64_t{0}, DType::kInt64);
  for (int64_t i = 0; i < depth; ++i) {
    const Value index = View(indices, {flat[0], flat[1], 1}, {{flat[1] * depth, depth, 0}, i});
    displacement =
        displacement + CheckIndex(index, x.size(batch_axes + i)) * strides[batch_axes + i];
  }
  return Slices{Joined({batches, picks, slice}),
                flat,
                {{NumElements(SizesOf(x, batch_axes, rank)), 0, 1}},
                displacement};
}

Results GatherNd(const Arguments& in) {
  const std::optional<Slices> slices = PickSlices(in, in.Int("batch_dims"));
  if (!slices) return {};
  return {
      Reshape(Gather(in[0], slices->flat, slices->window, slices->displacement), slices->shape)};
}

Primitive CombinerOf(const Arguments& in) {
  const std::string& reduction = in.String("reduction");
  const bool is_bool = in[0].dtype() == DType::kBool;
  if (reduction == "none") return Primitive::kStore;
  if (reduction == "add" && !is_bool) return Primitive::kAdd;
  if (reduction == "mul" && !is_bool) return Primitive::kMul;
  return reduction == "add" || reduction == "max" ? Primitive::kMax : Primitive::kMin;
}

// The data with the updates, as dsl::Scatter places them. A mean counts the data's own element.
Value Updated(const Arguments& in, const Window& window, Value displacement, Value updates,
              size_t axis) {
  const Value x = in[0];
  if (in.String("reduction") != "mean") {
    return Scatter(x, window, displacement, updates, axis, CombinerOf(in));
  }
  if (!in.Require(x.dtype() != DType::kBool, "bools have no mean")) return x;
  const auto sum_of = [&](const auto& term) {
    return Scatter(term(x), window, displacement, term(updates), axis, Primitive::kAdd);
  };
  const Value count = sum_of(
      [&](Value each) { return in.builder().Fill(int64_t{1}, DType::kInt64, each.shape()); });
  if (IsFloat(x.dtype())) {
    const auto mean_times = [&](double scale) {
      return sum_of([&](Value each) { return Cast(each, DType::kFloat64) * scale; }) /
             Cast(count, DType::kFloat64);
    };
    const Value mean = mean_times(1);
    if (x.dtype() != DType::kFloat64) return RoundLater(mean, x.dtype());
    return Select(Abs(mean) < INFINITY, mean, mean_times(0x1p-64) * 0x1p64);
  }
  const DType wide = IsSignedInt(x.dtype()) ? DType::kInt64 : DType::kUint64;
  const Value high = sum_of(
      [&](Value each) { return dsl::Apply(Primitive::kShiftRight, {Cast(each, wide), 32}); });
  const Value estimate = dsl::Apply(Primitive::kShiftLeft, {high / Cast(count, wide), 32});
  const Value sum = sum_of([&](Value each) { return Cast(each, wide); });
  return Cast(FloorMean(sum, estimate, count), x.dtype());
}

bool CheckUpdates(const Arguments& in, const Shape& expected) {
  return in.Require(in[2].shape() == expected, "updates is ", ToString(in[2].desc()),
                    ", but the indices need ", ToString(expected));
}

Results ScatterElements(const Arguments& in) {
  const size_t axis = CheckElementIndices(in);
  if (!CheckUpdates(in, in[1].shape())) return {};
  Window window = Window::Dense(in[0].shape());
  const Value displacement =
      CheckIndex(in[1], in[0].size(axis)) * std::exchange(window.strides[axis], 0);
  return {Updated(in, window, displacement, in[2], axis)};
}

Results ScatterNd(const Arguments& in) {
  const std::optional<Slices> slices = PickSlices(in, 0);
  if (!slices || !CheckUpdates(in, slices->shape)) return {};
  return {Updated(in, slices->window, slices->displacement, Reshape(in[2], slices->flat), 1)};
}

Results TensorScatter(const Arguments& in) {
  const Value cache = in[0];
  const Value update = in[1];
  const size_t axis = in.Axis("axis", cache);
  if (!in.Require(axis > 0, "axis must not be 0, which is the batch")) return {};
  const int64_t size = cache.size(axis);
  Shape shape = cache.shape();
  if (update.rank() == cache.rank()) shape[axis] = std::min(update.size(axis), size);
  if (!RequireShape(in, 1, "update", shape) || !RequireShape(in, 2, "write_indices", {shape[0]}))
    return {};
  Value position = in.builder().Iota(shape, axis);
  if (in.Has(2)) {
    const Value start = AlongAxis(in[2], 0, cache.rank());
    const Value period = in.builder().Fill(size, DType::kInt64);
    position = in.String("mode") == "circular"
                   ? Clip(Fmod(FloorMod(Cast(start, DType::kInt64), period) + position, period), 0,
                          size - 1)
                   : CheckIndexFromFront(Cast(start, DType::kInt64) + position, size);
  }
  Window window = Window::Dense(cache.shape());
  const Value displacement = position * std::exchange(window.strides[axis], 0);
  return {Scatter(cache, window, displacement, update, axis, Primitive::kStore)};
}

Results ReverseSequence(const Arguments& in) {
  const Value x = in[0];
  const auto [batch, time] = std::pair(in.Int("batch_axis"), in.Int("time_axis"));
  in.Require(x.rank() >= 2, "the input is ", ToString(x.desc()), ", but needs at least 2 axes");
  if (!in.Require(std::min(batch, time) == 0 && std::max(batch, time) == 1, "batch_axis is ", batch,
                  " and time_axis is ", time, ", but one must be 0 and the other 1") ||
      !RequireShape(in, 1, "sequence_lens", {x.size(batch)})) {
    return {};
  }
  const Value length = CheckIndexFromFront(AlongAxis(in[1], batch, x.rank()), x.size(time) + 1);
  const Value step = in.builder().Iota(x.shape(), time);
  const Value source = Clip(Select(step < length, length - 1 - step, step), 0, x.size(time) - 1);
  Window window = Window::Dense(x.shape());
  const Value displacement = source * std::exchange(window.strides[time], 0);
  return {Gather(x, x.shape(), window, displacement)};
}

Results OneHot(const Arguments& in) {
  const size_t axis = in.Axis("axis", in[0], 1);
  const double depth = std::trunc(ToDouble(in.Numeric("depth")));
  in.Require(depth >= 0 && depth < 0x1p53, "depth is ", depth, ", but must be a size");
  if (!in.Require(in[2].elements() == 2, "values is ", ToString(in[2].desc()),
                  ", but must be [off, on]"))
    return {};
  Shape shape = in[0].shape();
  shape.insert(shape.begin() + axis, 1);
  const Value index = AsIndex(Reshape(in[0], shape));
  shape[axis] = static_cast<int64_t>(depth);
  const Value is_hot =
      Equal(Select(index < 0, index + shape[axis], index), in.builder().Iota(shape, axis));
  return {Select(is_hot, View(in[2], {}, {.offset = 1}), View(in[2], {}, {}))};
}

}  // namespace

std::vector<Operator> IndexingOperators() {
  const std::vector<InputDef> reading{{"data", kAllDTypes}, Separate("indices", kIntegers)};
  const std::vector<InputDef> writing{reading[0], reading[1], {"updates", kAllDTypes}};
  const AttributeDef axis{"axis", AttributeType::kInt, 0};
  const AttributeDef reduction = Choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  return {
      {"Gather",
       "The slices along the axis that the indices pick.",
       reading,
       {"output"},
       {axis},
       Gather},
      {"GatherElements",
       "For each index, the element that it picks along the axis.",
       reading,
       {"output"},
       {axis},
       GatherElements},
      {"GatherND",
       "The slices that the indices' last axis picks.",
       reading,
       {"output"},
       {{"batch_dims", AttributeType::kInt, 0}},
       GatherNd,
       Layouts::kRearranging},
      {"ScatterElements",
       "The data, with updates where GatherElements would read, applied in order. The last of "
       "equal indices in row-major order wins. A mean counts the data's own element. It sums "
       "floats in float64, and for integers it is exact and rounds down.",
       writing,
       {"output"},
       {axis, reduction},
       ScatterElements},
      {"ScatterND",
       "The data, with updates where GatherND would read, applied in order. Equal indices and "
       "means are as in ScatterElements.",
       writing,
       {"output"},
       {reduction},
       ScatterNd},
      {.name = "TensorScatter",
       .summary = "The cache, with each batch's update along the axis from its write index.",
       .inputs = {{"past_cache", kAllDTypes},
                  {"update", kAllDTypes},
                  Separate("write_indices", kSignedInts, Presence::kOptional)},
       .outputs = {"present_cache"},
       .attributes = {{"axis", AttributeType::kInt, -2}, Choice("mode", {"linear", "circular"})},
       .define = TensorScatter},
      {.name = "ReverseSequence",
       .summary = "Reverses the first sequence_lens steps of each batch.",
       .inputs = {{"input", kAllDTypes}, Separate("sequence_lens", kIntegers)},
       .outputs = {"Y"},
       .attributes = {{"batch_axis", AttributeType::kInt, 1},
                      {"time_axis", AttributeType::kInt, 0}},
       .define = ReverseSequence},
      {.name = "OneHot",
       .summary = "A new axis of size depth: values[1] at each index, and values[0] elsewhere. An "
                  "index out of range gives only values[0].",
       .inputs = {Separate("indices", kNumbers),
                  Deciding("depth", Presence::kRequired, AttributeType::kNumber),
                  {"values", kAllDTypes}},
       .outputs = {"output"},
       .attributes = {{"axis", AttributeType::kInt, -1}},
       .define = OneHot,
       .layouts = Layouts::kRearranging},
  };
}

}  // namespace opkiln
