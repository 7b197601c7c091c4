#include <cmath>

#include "kernels/ops/families.h"
#include "kernels/ops/prefixes.h"

namespace opkiln {
namespace {

using Formula = Value (*)(Value, AxisSet);

Results KeepingDims(const Arguments& in, Value result, AxisSet axes) {
  return {in.Bool("keepdims") ? result : Squeeze(result, axes)};
}

Operator Reduction(absl::string_view name, absl::string_view summary, DTypeSet dtypes,
                   Formula reduce) {
  const auto define = [reduce](const Arguments& in) {
    AxisSet axes = in.Axes("axes", in[0]);
    if (axes.none() && !in.Bool("noop_with_empty_axes")) axes = AxisRange(0, in[0].rank());
    return KeepingDims(in, reduce(in[0], axes), axes);
  };
  return {.name = name,
          .summary = summary,
          .inputs = {{"data", dtypes}, Deciding("axes", Presence::kOptional)},
          .outputs = {"reduced"},
          .attributes = {{"keepdims", AttributeType::kBool, 1},
                         {"noop_with_empty_axes", AttributeType::kBool, 0}},
          .define = define};
}

// For a formula that has no meaning in integers.
template <Formula reduce>
Value InFloats(Value x, AxisSet axes) {
  return IsFloat(x.dtype()) ? reduce(x, axes)
                            : Cast(reduce(Cast(x, DType::kFloat64), axes), x.dtype());
}

Value L1(Value x, AxisSet axes) { return ReduceSum(Abs(x), axes); }
Value SumSquare(Value x, AxisSet axes) { return ReduceSum(x * x, axes); }
Value LogSum(Value x, AxisSet axes) { return Log(ReduceSum(x, axes)); }
Value All(Value x, AxisSet axes) { return ReduceMin(Cast(x, DType::kBool), axes); }
Value Any(Value x, AxisSet axes) { return ReduceMax(Cast(x, DType::kBool), axes); }

Value L2(Value x, AxisSet axes) {
  const auto [scaled, factor] = Rescale(x, axes);
  return Sqrt(SumSquare(scaled, axes)) / factor;
}

// Shifting by the maximum keeps exp in range. An infinite one would make NaN of the rest.
Value LogSumExp(Value x, AxisSet axes) {
  const Value greatest = ReduceMaxNumber(x, axes);
  const Value shift = Select(Abs(greatest) < INFINITY, greatest, 0);
  return LogSumExpOfShifted(x - shift, axes) + shift;
}

Operator ArgExtreme(absl::string_view name, absl::string_view summary, Formula extreme) {
  const auto define = [extreme](const Arguments& in) -> Results {
    const Value x = in[0];
    const size_t axis = in.Axis("axis", x);
    if (!in.ok() ||
        !in.Require(x.size(axis) > 0, "axis ", axis, " of ", ToString(x.desc()), " is empty"))
      return {};
    const AxisSet axes = AxisSet().set(axis);
    const Value index = IndexOf(extreme(x, axes), x, axis, in.Bool("select_last_index"));
    return KeepingDims(in, Cast(index, DType::kInt64), axes);
  };
  return {.name = name,
          .summary = summary,
          .inputs = {{"data", kNumbers}},
          .outputs = {"reduced"},
          .attributes = {{"axis", AttributeType::kInt, 0},
                         {"keepdims", AttributeType::kBool, 1},
                         {"select_last_index", AttributeType::kBool, 0}},
          .define = define};
}

// An exclusive result starts with the `identity`.
Results Accumulate(const Arguments& in, Value (*running)(Value, size_t), int64_t identity) {
  const size_t axis = in.Axis("axis", in[0]);
  if (!in.ok() || in[0].elements() == 0) return {in[0]};
  const Shape shape = in[0].shape();
  const bool reverse = in.Bool("reverse");
  const int64_t skipped = in.Bool("exclusive") ? 1 : 0;
  const Value terms = Slice(reverse ? Flip(in[0], axis) : in[0], axis, 0, shape[axis] - skipped);

  Window start = Window::Dense(shape);
  if (reverse) {
    start.offset = (shape[axis] - 1) * start.strides[axis];
    start.strides[axis] *= -1;
  }
  Shape first = shape;
  first[axis] = skipped;
  return {dsl::Assemble(shape, {{in.builder().Fill(identity, terms.dtype(), first), start},
                                {running(terms, axis),
                                 {start.strides, start.offset + skipped * start.strides[axis]}}})};
}

Operator Cumulative(absl::string_view name, absl::string_view summary,
                    Value (*running)(Value, size_t), int64_t identity) {
  return {
      .name = name,
      .summary = summary,
      .inputs = {{"x", kNumbers}, Deciding("axis", Presence::kRequired, AttributeType::kInt)},
      .outputs = {"y"},
      .attributes = {{"exclusive", AttributeType::kBool, 0}, {"reverse", AttributeType::kBool, 0}},
      .define = [=](const Arguments& in) { return Accumulate(in, running, identity); }};
}

Results LogCumSumExp(const Arguments& in) {
  const size_t axis = in.Axis("axis", in[0]);
  return in.ok() ? Results{RunningLogSumExp(in[0], axis)} : Results();
}

Results TopK(const Arguments& in) {
  const Value x = in[0];
  const size_t axis = in.Axis("axis", x);
  const int64_t k = in.Int("k");
  if (!in.ok() || !in.Require(k >= 0 && k <= x.size(axis), "k is ", k, ", but axis ", axis, " of ",
                              ToString(x.desc()), " has ", x.size(axis))) {
    return {};
  }
  const Value indices = SortedIndices(x, axis, k, in.Bool("largest"));
  // The indices are read back from an output, which a client may rewrite if it shares the memory.
  return {GatherAlong(x, axis, Clip(indices, 0, x.size(axis) - 1)), indices};
}

Results CaffeReduction(const Arguments& in) {
  const std::string& operation = in.String("operation");
  Formula reduce = operation == "MEAN" ? dsl::ReduceMean : dsl::ReduceSum;
  if (operation == "ASUM") reduce = L1;
  if (operation == "SUMSQ") reduce = SumSquare;
  const AxisSet axes = AxisRange(in.Axis("axis", in[0]), in[0].rank());
  return {Squeeze(reduce(in[0], axes) * in.Float("coeff"), axes)};
}

}  // namespace

std::vector<Operator> ReductionOperators() {
  return {
      Reduction("ReduceSum", "The sum along the axes, or along all.", kNumbers, dsl::ReduceSum),
      Reduction("ReduceMean",
                "The mean along the axes, or along all. For integers it is exact however large the "
                "sum, and truncates. The mean of nothing is NaN, or 0 for integers.",
                kNumbers, dsl::ReduceMean),
      Reduction("ReduceProd",
                "The product along the axes, or along all. It overflows or vanishes only if the "
                "exact product does.",
                kNumbers, dsl::ReduceProduct),
      Reduction("ReduceMax", "The greatest along the axes, or along all. NaN propagates.",
                kAllDTypes, dsl::ReduceMax),
      Reduction("ReduceMin", "The least along the axes, or along all. NaN propagates.", kAllDTypes,
                dsl::ReduceMin),
      Reduction("ReduceL1", "The sum of the magnitudes.", kNumbers, L1),
      Reduction("ReduceL2",
                "The square root of the sum of the squares. It scales first, so no square "
                "overflows or vanishes. For integers it computes in float64, and truncates.",
                kNumbers, InFloats<L2>),
      Reduction("ReduceSumSquare", "The sum of the squares.", kNumbers, SumSquare),
      Reduction("ReduceLogSum",
                "The logarithm of the sum. For integers it computes in float64, and truncates.",
                kNumbers, InFloats<LogSum>),
      Reduction("ReduceLogSumExp",
                "The logarithm of the sum of the exponentials. It shifts by the maximum, as "
                "LogSoftmax does. For integers it computes in float64, and truncates.",
                kNumbers, InFloats<LogSumExp>),
      Reduction("ReduceAll", "Whether no element is 0.", kAllDTypes, All),
      Reduction("ReduceAny", "Whether some element is not 0.", kAllDTypes, Any),
      {.name = "Reduction",
       .summary = "Caffe's: removes the axis and all after it, and multiplies by coeff.",
       .inputs = {{"x", kFloats}},
       .outputs = {"y"},
       .attributes = {Choice("operation", {"SUM", "ASUM", "SUMSQ", "MEAN"}),
                      {"axis", AttributeType::kInt, 0},
                      {"coeff", AttributeType::kFloat, 1.0}},
       .define = CaffeReduction},
      ArgExtreme("ArgMax",
                 "The index of the greatest along the axis. A NaN wins: the first, or with "
                 "select_last_index the last. An empty axis is an error.",
                 dsl::ReduceMax),
      ArgExtreme("ArgMin",
                 "The index of the least along the axis. A NaN wins: the first, or with "
                 "select_last_index the last. An empty axis is an error.",
                 dsl::ReduceMin),
      Cumulative("CumSum",
                 "The running sum along the axis. Rounding never makes a sum of positive terms "
                 "fall, except by an ULP for float64 along the last axis. Along that axis, float32 "
                 "is summed in float64.",
                 dsl::RunningSum, 0),
      Cumulative("CumProd",
                 "The running product along the axis. Floats are multiplied in float64. It "
                 "overflows or vanishes only if the exact product does.",
                 RunningProduct, 1),
      {.name = "LogCumSumExp",
       .summary = "The logarithm of the running sum of the exponentials along the axis. It "
                  "computes in float64.",
       .inputs = {{"X", kFloats}},
       .outputs = {"Y"},
       .attributes = {{"axis", AttributeType::kInt, 0}},
       .define = LogCumSumExp},
      {.name = "TopK",
       .summary = "The K greatest or least along the axis, always sorted. NaN is the greatest, -0 "
                  "equals +0, and the lower index wins a tie.",
       .inputs = {{"X", kNumbers}, Deciding("K", Presence::kRequired, AttributeType::kInt, "k")},
       .outputs = {"Values", "Indices"},
       .attributes = {{"axis", AttributeType::kInt, -1},
                      {"largest", AttributeType::kBool, 1},
                      {"sorted", AttributeType::kBool, 1}},
       .define = TopK,
       .required_outputs = 2},
  };
}

}  // namespace opkiln
