// ONNX Runtime's QLinear operators. Each dequantises, computes in float32, and quantises once.
#include "kernels/ops/quantised/quantised.h"

#include <algorithm>

#include "kernels/dsl/quantised.h"
#include "kernels/ops/contrib.h"
#include "kernels/ops/families.h"
#include "kernels/ops/inlining.h"
#include "kernels/ops/sliding.h"

namespace opkiln {
namespace {

void RequireZeroPointOf(const Arguments& in, DType dtype, size_t input) {
  if (!in.Has(input)) return;
  in.Require(in[input].dtype() == dtype, "input ", input, " is ", ToString(in.Desc(input)),
             ", but as a zero point it must be ", Name(dtype));
}

Value Dequantised(const Arguments& in, size_t input) {
  RequireZeroPointOf(in, in[input].dtype(), input + 2);
  const Value steps = Cast(in[input], DType::kFloat32) - OneFloat(in, input + 2);
  return steps * OneFloat(in, input + 1);
}

// By the inputs `scale` and the zero point after it, to the dtype of input `like`.
Value Requantised(const Arguments& in, Value y, size_t scale, size_t like = 0) {
  RequireZeroPointOf(in, in[like].dtype(), scale + 1);
  const Value steps = Rint(y / OneFloat(in, scale));
  return Cast(steps + OneFloat(in, scale + 1), in[like].dtype());
}

Operator QLinearBinary(absl::string_view name, absl::string_view summary, Primitive primitive) {
  const auto define = [primitive](const Arguments& in) {
    return Results{
        Requantised(in, dsl::Apply(primitive, {Dequantised(in, 0), Dequantised(in, 3)}), 6)};
  };
  const auto inputs = QuantisedInputs({{"A", "A_scale", "A_zero_point"},
                                       {"B", "B_scale", "B_zero_point"},
                                       {"", "C_scale", "C_zero_point"}},
                                      Presence::kOptional);
  Operator op{name, summary, inputs, {"C"}, {}, define, Layouts::kRearranging};
  op.is_pointwise = true;
  return op;
}

Operator QLinearUnary(absl::string_view name, absl::string_view summary,
                      std::vector<AttributeDef> attributes,
                      std::function<Value(Value, const Arguments&)> formula) {
  const auto define = [formula = std::move(formula)](const Arguments& in) {
    const Value x = Dequantised(in, 0);
    return in.ok() ? Results{Requantised(in, formula(x, in), 3)} : Results();
  };
  const auto inputs = QuantisedInputs(
      {{"X", "X_scale", "X_zero_point"}, {"", "Y_scale", "Y_zero_point"}}, Presence::kOptional);
  return {name, summary, inputs, {"Y"}, std::move(attributes), define, Layouts::kRearranging};
}

// The formula of operator `op`, with the node's attributes.
auto FormulaOf(absl::string_view op) {
  return [op](Value x, const Arguments& in) { return Inline(op, {x}, in.attributes()); };
}

// The same for an operator that needs its channels first.
auto PoolFormulaOf(absl::string_view op) {
  return [op](Value x, const Arguments& in) {
    if (!in.Bool("channels_last") || x.rank() < 3) return Inline(op, {x}, in.attributes());
    Shape first = EveryAxis(x.rank());
    Shape last = first;
    std::rotate(first.begin() + 1, first.end() - 1, first.end());
    std::rotate(last.begin() + 1, last.begin() + 2, last.end());
    return Transpose(Inline(op, {Transpose(x, first)}, in.attributes()), last);
  };
}

// Before opset 13, Softmax went over every axis from the given one on.
Value SoftmaxOfOpset(Value x, const Arguments& in) {
  if (in.Int("opset") >= 13) return Inline("Softmax", {x}, in.attributes());
  const size_t axis = in.Axis("axis", x);
  if (!in.ok()) return x;
  const Shape rows{NumElements(SizesOf(x, 0, axis)), NumElements(SizesOf(x, axis, x.rank()))};
  return Reshape(Inline("Softmax", {Reshape(x, rows)}), x.shape());
}

Results QLinearWhere(const Arguments& in) {
  const Value x = Dequantised(in, 1);
  return {Requantised(in, Select(in[0], x, Dequantised(in, 4)), 7, 1)};
}

Results QLinearConcat(const Arguments& in) {
  if (!in.Require(in.size() % 3 == 2, "each tensor must come with its scale and its zero point"))
    return {};
  std::vector<std::optional<Value>> parts;
  for (size_t input = 2; input < in.size() && in.ok(); input += 3) {
    in.Require(kBytes.Contains(in[input].dtype()), "input ", input, " is ",
               ToString(in.Desc(input)), ", but its dtype must be one of ", kBytes.ToString());
    parts.emplace_back(Requantised(in, Dequantised(in, input), 0, 1));
  }
  return in.ok() ? Results{Inline("Concat", parts, in.attributes())} : Results();
}

}  // namespace

Value OneFloat(const Arguments& in, size_t input) {
  const bool is_one =
      in.Has(input) && in.Require(in[input].elements() == 1, "input ", input, " is ",
                                  ToString(in.Desc(input)), ", but must be one value");
  return is_one ? Cast(Reshape(in[input], {}), DType::kFloat32)
                : in.builder().Fill(0.0, DType::kFloat32);
}

std::vector<InputDef> QuantisedInputs(std::initializer_list<QuantisedInput> inputs,
                                      Presence of_zero_points) {
  std::vector<InputDef> defs;
  for (const auto& [tensor, scale, zero_point] : inputs) {
    if (!tensor.empty()) defs.push_back(Separate(tensor, kBytes));
    defs.push_back(Separate(scale, kUpToFloat32));
    defs.push_back(Separate(zero_point, kBytes, of_zero_points));
  }
  return defs;
}

std::vector<Operator> QuantisedOperators() {
  const AttributeDef channels_last{"channels_last", AttributeType::kBool, 0};
  std::vector<InputDef> of_where = QuantisedInputs({{"X", "x_scale", "x_zero_point"},
                                                    {"Y", "y_scale", "y_zero_point"},
                                                    {"", "z_scale", "z_zero_point"}});
  of_where.insert(of_where.begin(), Separate("condition", {DType::kBool}));
  std::vector<Operator> operators{
      QLinearBinary("com.microsoft.QLinearAdd", "Add, of quantised tensors.", Primitive::kAdd),
      QLinearBinary("com.microsoft.QLinearMul", "Mul, of quantised tensors.", Primitive::kMul),
      QLinearUnary("com.microsoft.QLinearSigmoid", "Sigmoid, of a quantised tensor.", {},
                   FormulaOf("Sigmoid")),
      QLinearUnary("com.microsoft.QLinearLeakyRelu", "LeakyRelu, of a quantised tensor.",
                   {{"alpha", AttributeType::kFloat, 0.01}}, FormulaOf("LeakyRelu")),
      QLinearUnary("com.microsoft.QLinearSoftmax", "That opset's Softmax, of a quantised tensor.",
                   {{"axis", AttributeType::kInt, -1}, {"opset", AttributeType::kInt}},
                   SoftmaxOfOpset),
      QLinearUnary("com.microsoft.QLinearAveragePool", "AveragePool, of a quantised tensor.",
                   SlidingAttributes({{"kernel_shape", AttributeType::kIntList},
                                      {"ceil_mode", AttributeType::kBool, 0},
                                      {"count_include_pad", AttributeType::kBool, 0},
                                      channels_last}),
                   PoolFormulaOf("AveragePool")),
      QLinearUnary("com.microsoft.QLinearGlobalAveragePool",
                   "GlobalAveragePool, of a quantised tensor.", {channels_last},
                   PoolFormulaOf("GlobalAveragePool")),
      {.name = "com.microsoft.QLinearWhere",
       .summary = "Where, of quantised tensors.",
       .inputs = of_where,
       .outputs = {"Z"},
       .define = QLinearWhere,
       .layouts = Layouts::kRearranging},
      {.name = "com.microsoft.QLinearConcat",
       .summary = "Concat, of quantised tensors that each come with a scale and a zero point.",
       .inputs = {Separate("Y_scale", kOnlyFloat32), Separate("Y_zero_point", kBytes),
                  Separate("inputs", kBytes | kOnlyFloat32, Presence::kVariadic)},
       .outputs = {"Y"},
       .attributes = {{"axis", AttributeType::kInt}},
       .define = QLinearConcat,
       .layouts = Layouts::kRearranging},
      DequantizePackedOperator(),
  };
  // ONNX Runtime has these two in its own domain as well, for models of older opsets.
  for (Operator& op : QuantisationOperators()) {
    if (op.name != "QuantizeLinear" && op.name != "DequantizeLinear") continue;
    op.name = op.name == "QuantizeLinear" ? "com.microsoft.QuantizeLinear"
                                          : "com.microsoft.DequantizeLinear";
    operators.push_back(std::move(op));
  }
  for (const auto more : {QuantisedProductOperators, BitPackingOperators, LowBitOperators})
    std::ranges::move(more(), std::back_inserter(operators));
  return operators;
}

}  // namespace opkiln
