// Products of quantised tensors. Their sums are exact int32s, which are scaled once.
#include "kernels/dsl/channels_last.h"
#include "kernels/dsl/quantised.h"
#include "kernels/ops/contrib.h"
#include "kernels/ops/families.h"
#include "kernels/ops/inlining.h"
#include "kernels/ops/quantised/quantised.h"
#include "kernels/ops/requirements.h"
#include "kernels/ops/sliding.h"
#include "kernels/tensor/layout.h"

namespace opkiln {
namespace {

// A scale or a zero point of a product's columns, or of all of it, as float32.
Value OfColumns(Value x) { return Cast(x.elements() == 1 ? Reshape(x, {}) : x, DType::kFloat32); }

// The same where a list has a value for each row.
Value OfRows(Value x) { return OfColumns(x.rank() == 1 ? Reshape(x, {x.elements(), 1}) : x); }

Value ScaledSums(const Arguments& in, Value sums, Value scale) {
  return in.ShapedLike(sums, Cast(sums, DType::kFloat32) * scale, "the scales");
}

Value RoundedToBytes(const Arguments& in, Value steps, Value zero_point, DType dtype) {
  return Cast(in.ShapedLike(steps, Rint(steps) + zero_point, "the zero point"), dtype);
}

Results QLinearMatMul(const Arguments& in) {
  const Results sums = InlineOn(in, "MatMulInteger", {0, 3, 2, 5});
  if (sums.empty()) return {};
  const Value of_a = OfRows(in[1]);
  const Value of_sums = of_a * OfColumns(in[4]);
  const Value steps = ScaledSums(in, sums[0].value, of_sums / OfRows(in[6]));
  return {RoundedToBytes(in, steps, OfRows(in[7]), in[7].dtype())};
}

Results QLinearConv(const Arguments& in) {
  const Results convolved = InlineOn(in, "ConvInteger", {0, 3, 2, 5});
  if (convolved.empty()) return {};
  // With its channels last, all that follows is the epilogue of the sums.
  const Format format = Original(in.Desc(0)).format;
  const Value sums = WithChannelsLast(convolved[0].value, format);
  const int64_t channels = sums.shape().back();
  if (in[4].elements() != 1) RequireShape(in, 4, "w_scale", {channels});
  if (!RequireShape(in, 8, "B", {channels})) return {};
  const Value of_x = OneFloat(in, 1);
  const Value of_sums = of_x * OfColumns(in[4]);
  const Value scale = Stored(of_sums / OneFloat(in, 6));
  const Value steps = ScaledSums(in, in.Has(8) ? sums + in[8] : sums, scale);
  return {WithChannelsAsIn(RoundedToBytes(in, steps, OneFloat(in, 7), in[7].dtype()), format)};
}

Results QGemm(const Arguments& in) {
  in.Require(in.Has(7) == in.Has(8), "y_scale and y_zero_point must come together");
  if (!in.Require(in[0].rank() == 2 && in[3].rank() == 2, "A is ", ToString(in.Desc(0)),
                  " and B is ", ToString(in.Desc(3)), ", but both must be matrices")) {
    return {};
  }
  const Value a = in.Bool("transA") ? Transpose(in[0], {1, 0}) : in[0];
  const Value b = in.Bool("transB") ? Transpose(in[3], {1, 0}) : in[3];
  Value sums = Inline("MatMulInteger", {a, b, in[2], in[5]});
  if (!in.ok()) return {};
  if (in.Has(6)) sums = in.ShapedLike(sums, sums + in[6], "C");
  const Value of_a = OneFloat(in, 1) * in.Float("alpha");
  const Value scale = of_a * OfColumns(in[4]);
  if (!in.Has(7)) return {ScaledSums(in, sums, scale)};
  const Value steps = ScaledSums(in, sums, scale / OneFloat(in, 7));
  return {RoundedToBytes(in, steps, OneFloat(in, 8), in[8].dtype())};
}

Results MatMulIntegerToFloat(const Arguments& in) {
  const Results sums = InlineOn(in, "MatMulInteger", {0, 1, 4, 5});
  if (sums.empty()) return {};
  // Unlike a zero point, a list of A's scales lies along the columns: it is any factor of the sums.
  const Value of_a = OfColumns(in[2]);
  Value y = ScaledSums(in, sums[0].value, of_a * OfColumns(in[3]));
  if (in.Has(6)) y = in.ShapedLike(y, y + Cast(in[6], DType::kFloat32), "bias");
  return {RoundLater(y, in[2].dtype())};
}

Results DynamicQuantizeMatMul(const Arguments& in) {
  const Results a = InlineOn(in, "DynamicQuantizeLinear", {0});
  if (a.empty()) return {};
  return {
      Inline("com.microsoft.MatMulIntegerToFloat",
             {a[0].value, in[1], a[1].value, in[2], a[2].value, IfGiven(in, 3), IfGiven(in, 4)})};
}

std::vector<InputDef> FollowedBy(std::vector<InputDef> inputs, const std::vector<InputDef>& more) {
  inputs.insert(inputs.end(), more.begin(), more.end());
  return inputs;
}

}  // namespace

std::vector<Operator> QuantisedProductOperators() {
  constexpr Presence kMaybe = Presence::kOptional;
  const QuantisedInput result{"", "y_scale", "y_zero_point"};
  return {
      {.name = "QLinearMatMul",
       .summary = "MatMul, of quantised tensors.",
       .inputs = QuantisedInputs(
           {{"a", "a_scale", "a_zero_point"}, {"b", "b_scale", "b_zero_point"}, result}),
       .outputs = {"y"},
       .define = QLinearMatMul,
       .layouts = Layouts::kRearranging,
       .multiplies = true},
      {.name = "QLinearConv",
       .summary = "Conv, of quantised tensors. B has the scale x_scale * w_scale.",
       .inputs = FollowedBy(
           QuantisedInputs(
               {{"x", "x_scale", "x_zero_point"}, {"w", "w_scale", "w_zero_point"}, result}),
           {Separate("B", kOnlyInt32, kMaybe)}),
       .outputs = {"y"},
       .attributes = SlidingAttributes(
           {{"group", AttributeType::kInt, 1}, Optional("kernel_shape", AttributeType::kIntList)}),
       .define = QLinearConv,
       .layouts = Layouts::kChannelwise,
       .multiplies = true},
      {.name = "com.microsoft.QGemm",
       .summary = "alpha * (A B + C), of quantised matrices. Without y_scale it is float32.",
       .inputs = FollowedBy(
           QuantisedInputs({{"A", "a_scale", "a_zero_point"}, {"B", "b_scale", "b_zero_point"}}),
           {Separate("C", kOnlyInt32, kMaybe), Separate("y_scale", kOnlyFloat32, kMaybe),
            Separate("y_zero_point", kBytes, kMaybe)}),
       .outputs = {"Y"},
       .attributes = {{"alpha", AttributeType::kFloat, 1.0},
                      {"transA", AttributeType::kBool, 0},
                      {"transB", AttributeType::kBool, 0}},
       .define = QGemm,
       .layouts = Layouts::kRearranging,
       .multiplies = true},
      {.name = "com.microsoft.MatMulIntegerToFloat",
       .summary = "MatMulInteger(A, B) * a_scale * b_scale + bias.",
       .inputs = {Separate("A", kBytes),
                  Separate("B", kBytes),
                  {"a_scale", kUpToFloat32},
                  {"b_scale", kUpToFloat32},
                  Separate("a_zero_point", kBytes, kMaybe),
                  Separate("b_zero_point", kBytes, kMaybe),
                  {"bias", kUpToFloat32, kMaybe}},
       .outputs = {"Y"},
       .define = MatMulIntegerToFloat,
       .layouts = Layouts::kRearranging,
       .multiplies = true},
      {.name = "com.microsoft.DynamicQuantizeMatMul",
       .summary = "MatMulIntegerToFloat, after DynamicQuantizeLinear of A.",
       .inputs = {{"A", kOnlyFloat32},
                  Separate("B", kBytes),
                  {"b_scale", kOnlyFloat32},
                  Separate("b_zero_point", kBytes, kMaybe),
                  {"bias", kOnlyFloat32, kMaybe}},
       .outputs = {"Y"},
       .define = DynamicQuantizeMatMul,
       .layouts = Layouts::kRearranging,
       .multiplies = true},
  };
}

}  // namespace opkiln
