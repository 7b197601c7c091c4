#include "kernels/ops/normalisation.h"

#include "kernels/dsl/formats.h"
#include "kernels/dsl/masks.h"
#include "kernels/ops/families.h"
#include "kernels/ops/inlining.h"
#include "kernels/ops/sliding.h"
#include "kernels/tensor/layout.h"

namespace opkiln {
namespace {

using dsl::Moments;

AxisSet OnlyAxis(const Arguments& in) { return AxisSet().set(in.Axis("axis", in[0])); }
AxisSet FromAxisOn(const Arguments& in) { return AxisRange(in.Axis("axis", in[0]), in[0].rank()); }

// Shifting by the maximum keeps exp in range. A NaN reaches every result through the sum.
Results Softmax(const Arguments& in) {
  const Value powers = Exp(in[0] - ReduceMaxNumber(in[0], OnlyAxis(in)));
  const Value weights = powers * (1 / ReduceSum(powers, OnlyAxis(in)));
  if (in.ok() && in.Axis("axis", in[0]) + 1 == in[0].rank()) NoteAddedMask(weights, in[0]);
  return {weights};
}

Results LogSoftmax(const Arguments& in) {
  const Value shifted = in[0] - ReduceMaxNumber(in[0], OnlyAxis(in));
  return {shifted - LogSumExpOfShifted(shifted, OnlyAxis(in))};
}

Results Hardmax(const Arguments& in) {
  const Value x = in[0];
  const size_t axis = in.Axis("axis", x);
  if (!in.ok()) return {};
  const Value first = IndexOf(ReduceMax(x, OnlyAxis(in)), x, axis, false);
  return {Cast(Equal(in.builder().Iota(x.shape(), axis, first.dtype()), first), x.dtype())};
}

Results LpNormalization(const Arguments& in) {
  const Value x = Rescale(in[0], OnlyAxis(in)).scaled;
  const int64_t p = in.Int("p");
  in.Require(p == 1 || p == 2, "p is ", p, ", but must be 1 or 2");
  const Value norm =
      p == 1 ? ReduceSum(Abs(x), OnlyAxis(in)) : Sqrt(ReduceSum(x * x, OnlyAxis(in)));
  return {Select(Equal(norm, 0), 0, x / norm)};
}

DType StashType(const Arguments& in) {
  const DType stash = in.Type("stash_type");
  in.Require(IsFloat(stash), "stash_type must be a float dtype, not ", Name(stash));
  return stash;
}

// The first input, in the dtype of its statistics. None is narrower than float32.
Value Stashed(const Arguments& in) {
  const bool widens = in.Given("stash_type") && StashType(in) == DType::kFloat64;
  return widens ? Cast(in[0], DType::kFloat64) : in[0];
}

// Back from that dtype.
Value Unstashed(const Arguments& in, Value y) {
  return RoundLater(Cast(y, dsl::Working(in[0].dtype())), in[0].dtype());
}

Results LayerNormalization(const Arguments& in) {
  const Moments moments = MomentsOf(Stashed(in), FromAxisOn(in));
  const Value inverse_deviation = InverseDeviation(in, moments);
  const Value normalised = Unstashed(in, moments.centred * inverse_deviation);
  const Value y = in.Has(2) ? MulAdd(normalised, in[1], in[2]) : normalised * in[1];
  return {in.ShapedLike(in[0], y, "Scale and B"), Cast(moments.mean, StashType(in)),
          Cast(inverse_deviation * moments.factor, StashType(in))};
}

Results RmsNormalization(const Arguments& in) {
  const Moments moments = RawMomentsOf(Stashed(in), FromAxisOn(in));
  const Value y = Unstashed(in, moments.centred * InverseDeviation(in, moments)) * in[1];
  return {RoundLater(in.ShapedLike(in[0], y, "scale"), in.Desc(1).dtype)};
}

Results MeanVarianceNormalization(const Arguments& in) {
  const AxisSet axes = in.Axes("axes", in[0]);
  const Moments moments = MomentsOf(in[0], axes.none() ? AxisRange(0, in[0].rank()) : axes);
  return {moments.centred / (Sqrt(moments.variance) + in.Float("epsilon") * moments.factor)};
}

// The first input's channel axis. Each later input must have one value for each channel.
size_t CheckChannels(const Arguments& in) {
  const TensorDesc x = Original(in.Desc(0));
  const size_t axis = ChannelAxis(x.format);
  if (!in.Require(in[0].rank() >= 2, "the input is ", ToString(in.Desc(0)),
                  ", but needs a batch axis and a channel axis"))
    return 0;
  for (size_t i = 1; i < in.size(); ++i) {
    in.Require(in[i].shape() == Shape{x.shape[axis]}, "input ", i, " is ", ToString(in.Desc(i)),
               ", but ", ToString(x), " has ", x.shape[axis], " channels");
  }
  return axis;
}

Blocks BlocksUnlessTraining(const Graph::Node& node, absl::Span<const TensorDesc> /*inputs*/) {
  const auto mode = node.attributes.find("training_mode");
  return mode == node.attributes.end() || mode->second == Attribute(0) ? Blocks::kTaken
                                                                       : Blocks::kRefused;
}

// A list is a batch with one channel.
size_t CheckOneChannel(const Arguments& in) {
  for (size_t i = 1; i < in.size(); ++i) {
    in.Require(in[i].shape() == Shape{1}, "input ", i, " is ", ToString(in.Desc(i)), ", but ",
               ToString(in.Desc(0)), " has 1 channel");
  }
  return 1;
}

Results BatchNormalization(const Arguments& in) {
  const bool is_list = in[0].rank() == 1;
  const size_t axis = is_list ? CheckOneChannel(in) : CheckChannels(in);
  if (!in.ok()) return {};
  const Value x = is_list ? Reshape(in[0], {in[0].elements(), 1}) : in[0];
  const auto spread = [&](size_t input) {
    if (!IsBlocked(in.Desc(0).format)) return AlongAxis(in[input], axis, x.rank());
    return Arrange(InBlocks(in[input], 0), "Cc", LettersOf(in, 0));
  };
  const bool trains = in.Bool("training_mode");
  const Moments moments =
      trains ? MomentsOf(x, AxisRange(0, x.rank()).reset(axis))
             : Moments{spread(3), x - spread(3), spread(4), in.builder().Fill(1.0, x.dtype())};
  const auto running = [&](size_t input, Value now) {
    const double momentum = in.Float("momentum");
    const Value next = trains
                           ? in[input] * momentum + Reshape(now, in[input].shape()) * (1 - momentum)
                           : in[input];
    return RoundLater(next, in.Desc(input).dtype);
  };
  // For inference this is worked out beside each element, so it leaves out the factor of 1.
  const Value inverse_deviation =
      trains ? InverseDeviation(in, moments) : 1 / Sqrt(moments.variance + in.Float("epsilon"));
  const Value y = MulAdd(moments.centred, inverse_deviation * spread(1), spread(2));
  return {RoundLater(Reshape(y, in[0].shape()), in.Desc(0).dtype), running(3, moments.mean),
          running(4, moments.variance / moments.factor / moments.factor)};
}

// Splits the channel axis in two: the groups, and the channels of one.
Results NormaliseGroups(const Arguments& in, size_t axis, int64_t groups) {
  Shape shape = in[0].shape();
  shape[axis] = groups == 0 ? 1 : shape[axis] / groups;
  shape.insert(shape.begin() + axis, groups);
  const size_t batch = BatchAxis(in.Desc(0).format);
  const AxisSet within =
      AxisRange(0, shape.size()).reset(axis).reset(batch < axis ? batch : batch + 1);
  Shape of_channels(shape.size() - axis, 1);
  std::copy_n(shape.begin() + axis, 2, of_channels.begin());

  const Moments moments = MomentsOf(Reshape(Stashed(in), shape), within);
  const Value normalised = Unstashed(in, moments.centred * InverseDeviation(in, moments));
  const Value y = MulAdd(normalised, Reshape(in[1], of_channels), Reshape(in[2], of_channels));
  return {Reshape(y, in[0].shape())};
}

Results InstanceNormalization(const Arguments& in) {
  const size_t axis = CheckChannels(in);
  return in.ok() ? NormaliseGroups(in, axis, in[0].size(axis)) : Results();
}

Results GroupNormalization(const Arguments& in) {
  const size_t axis = CheckChannels(in);
  const int64_t groups = in.Int("num_groups");
  if (!in.ok() || !in.Require(groups > 0 && in[0].size(axis) % groups == 0, "num_groups is ",
                              groups, ", but must divide the ", in[0].size(axis), " channels")) {
    return {};
  }
  return in[0].elements() == 0 ? Results{in[0]} : NormaliseGroups(in, axis, groups);
}

// A window of the squares slides along the channels. It need not reach past the farthest one.
Results LocalResponseNormalization(const Arguments& in) {
  const size_t axis = CheckChannels(in);
  const int64_t size = in.Int("size");
  if (!in.Require(size > 0, "size is ", size, ", but must be positive")) return {};
  const Value x = in[0];
  if (x.elements() == 0) return {x};
  Slide slide{.size = x.size(axis),
              .before = std::min((size - 1) / 2, x.size(axis) - 1),
              .after = std::min(size / 2, x.size(axis) - 1),
              .output = x.size(axis)};
  slide.kernel = slide.before + 1 + slide.after;
  const Value wide = Cast(x, dsl::Working(x.dtype()));
  const Value squares = Windows({slide}, wide * wide, {static_cast<int64_t>(axis)},
                                in.builder().Fill(0.0, wide.dtype()));
  if (!in.ok()) return {};
  Shape taps_first = EveryAxis(squares.rank());
  std::ranges::rotate(taps_first, taps_first.end() - 1);
  const AxisSet taps = AxisSet().set(0);
  const Value sum = Squeeze(ReduceSum(Transpose(squares, taps_first), taps), taps);
  const Value base = MulAdd(sum, in.Float("alpha") / static_cast<double>(size), in.Float("bias"));
  const Value divisor = Inline("Pow", {base, in.builder().Fill(in.Float("beta"), base.dtype())});
  return {RoundLater(wide / divisor, x.dtype())};
}

Operator AlongOneAxis(absl::string_view name, absl::string_view summary,
                      Results (*define)(const Arguments&)) {
  return {name,  summary, {{"input", kFloats}}, {"output"}, {{"axis", AttributeType::kInt, -1}},
          define};
}

}  // namespace

Value InverseDeviation(const Arguments& in, const Moments& moments) {
  return 1 / Sqrt(moments.variance + in.Float("epsilon") * moments.factor * moments.factor);
}

std::vector<Operator> NormalisationOperators() {
  const AttributeDef axis{"axis", AttributeType::kInt, -1};
  const AttributeDef epsilon{"epsilon", AttributeType::kFloat, 1e-5};
  const AttributeDef stash_type{"stash_type", AttributeType::kDType, "float32"};
  return {
      AlongOneAxis("Softmax",
                   "exp(input) / sum(exp(input)) along the axis. It shifts by the maximum, and "
                   "-inf has weight 0.",
                   Softmax),
      AlongOneAxis("LogSoftmax",
                   "The logarithm of Softmax. A result near 0 keeps its digits: that of [0, -20] "
                   "starts with -2e-9.",
                   LogSoftmax),
      AlongOneAxis(
          "Hardmax",
          "1 for the first greatest along the axis, and 0 elsewhere. A NaN counts as the greatest.",
          Hardmax),
      {.name = "LpNormalization",
       .summary = "The input over its norm along the axis, or 0 where that is 0. It scales first, "
                  "so no square overflows or vanishes.",
       .inputs = {{"input", kFloats}},
       .outputs = {"output"},
       .attributes = {axis, {"p", AttributeType::kInt, 2}},
       .define = LpNormalization},
      {.name = "LayerNormalization",
       .summary = "(X - mean) / sqrt(variance + epsilon) * Scale + B, from the axis on.",
       .inputs = {{"X", kFloats}, {"Scale", kFloats}, {"B", kFloats, Presence::kOptional}},
       .outputs = {"Y", "Mean", "InvStdDev"},
       .attributes = {axis, epsilon, stash_type},
       .define = LayerNormalization},
      {.name = "RMSNormalization",
       .summary = "X / sqrt(mean(X * X) + epsilon) * scale, from the axis on, in scale's dtype. "
                  "Large values are scaled first, so no square overflows.",
       .inputs = {{"X", kFloats}, {"scale", kFloats}},
       .outputs = {"Y"},
       .attributes = {axis, epsilon, stash_type},
       .define = RmsNormalization},
      {.name = "MeanVarianceNormalization",
       .summary = "(X - mean) / (deviation + epsilon), along the axes.",
       .inputs = {{"X", kFloats}},
       .outputs = {"Y"},
       .attributes = {{"axes", AttributeType::kIntList, std::vector<int64_t>{0, 2, 3}},
                      {"epsilon", AttributeType::kFloat, 1e-9}},
       .define = MeanVarianceNormalization},
      {.name = "BatchNormalization",
       .summary = "(X - mean) / sqrt(variance + epsilon) * scale + B, for each channel.",
       .inputs = {{"X", kFloats},
                  {"scale", kFloats},
                  {"B", kFloats},
                  {"input_mean", kFloats},
                  {"input_var", kFloats}},
       .outputs = {"Y", "running_mean", "running_var"},
       .attributes = {epsilon,
                      {"momentum", AttributeType::kFloat, 0.9},
                      {"training_mode", AttributeType::kBool, 0}},
       .define = BatchNormalization,
       .layouts = Layouts::kChannelwise,
       .blocks = BlocksUnlessTraining},
      {.name = "InstanceNormalization",
       .summary = "Normalises each channel of each instance, then scales and shifts it.",
       .inputs = {{"input", kFloats}, {"scale", kFloats}, {"B", kFloats}},
       .outputs = {"output"},
       .attributes = {epsilon},
       .define = InstanceNormalization,
       .layouts = Layouts::kChannelwise},
      {.name = "GroupNormalization",
       .summary = "Normalises each group of channels of each instance, then scales and shifts each "
                  "channel.",
       .inputs = {{"X", kFloats}, {"scale", kFloats}, {"bias", kFloats}},
       .outputs = {"Y"},
       .attributes = {epsilon, {"num_groups", AttributeType::kInt}, stash_type},
       .define = GroupNormalization,
       .layouts = Layouts::kChannelwise},
      {.name = "LRN",
       .summary = "X / (bias + alpha * the mean square of size neighbouring channels) ^ beta.",
       .inputs = {{"X", kFloats}},
       .outputs = {"Y"},
       .attributes = {{"size", AttributeType::kInt},
                      {"alpha", AttributeType::kFloat, 1e-4},
                      {"beta", AttributeType::kFloat, 0.75},
                      {"bias", AttributeType::kFloat, 1.0}},
       .define = LocalResponseNormalization,
       .layouts = Layouts::kChannelwise},
  };
}

}  // namespace opkiln
