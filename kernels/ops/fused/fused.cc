// The activations and products that ONNX Runtime's optimiser joins with their neighbours.
#include <algorithm>

#include "kernels/dsl/contraction.h"
#include "kernels/dsl/formats.h"
#include "kernels/ops/contrib.h"
#include "kernels/ops/families.h"
#include "kernels/ops/inlining.h"
#include "kernels/ops/registry.h"
#include "kernels/ops/requirements.h"
#include "kernels/ops/sliding.h"
#include "kernels/tensor/layout.h"

namespace opkiln {
namespace {

// The first input plus the second, if there is one, along the last axis.
Value WithLastAxisBias(const Arguments& in) {
  if (!in.Has(1) || !in.Require(in[0].rank() > 0, "the input needs at least one axis"))
    return in[0];
  RequireShape(in, 1, "the bias", {in[0].shape().back()});
  return in[0] + in[1];
}

Results BiasGelu(const Arguments& in) { return {Inline("Gelu", {WithLastAxisBias(in)})}; }

Results FastGelu(const Arguments& in) {
  return {Inline("Gelu", {WithLastAxisBias(in)}, {{"approximate", "tanh"}})};
}

Results BiasSplitGelu(const Arguments& in) {
  WithLastAxisBias(in);
  const int64_t half = in[1].elements() / 2;
  if (!in.Require(in[1].elements() % 2 == 0, "the last axis of ", ToString(in.Desc(0)),
                  " is halved, so its size must be even")) {
    return {};
  }
  const auto from = [&](int64_t start) {
    return Slice(in[0], in[0].rank() - 1, start, half) + Slice(in[1], 0, start, half);
  };
  const Value linear = from(0);
  return {linear * Inline("Gelu", {from(half)})};
}

Results FusedMatMul(const Arguments& in) {
  const auto factor = [&](size_t input, absl::string_view turns, absl::string_view turns_batch) {
    const Value x = in[input];
    Shape order = EveryAxis(x.rank());
    // The first axis becomes the rows.
    if (in.Bool(turns_batch) && in.Require(x.rank() > 2 && in[0].rank() == in[1].rank(),
                                           turns_batch, " needs factors of one rank, over 2")) {
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    }
    if (in.Bool(turns) && x.rank() > 1) std::swap(order[x.rank() - 2], order.back());
    return Transpose(x, order);
  };
  const Value a = factor(0, "transA", "transBatchA");
  return {MatMul(a, factor(1, "transB", "transBatchB")) * in.Float("alpha")};
}

Results FusedGemm(const Arguments& in) {
  const Results product = InlineOn(in, "Gemm", {0, 1, 2});
  if (product.empty()) return {};
  Attributes parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (in.Given("activation_" + name)) parameters[name] = in.Float("activation_" + name);
  }
  return {Inline(in.String("activation"), {product[0].value}, std::move(parameters))};
}

Value ConvActivation(const Arguments& in, Value y) {
  const std::string& name = in.String("activation");
  const auto given =
      in.Given("activation_params") ? in.Floats("activation_params") : std::vector<double>();
  size_t wanted = name == "LeakyRelu" ? 1 : 0;
  if (name == "Clip" || name == "HardSigmoid") wanted = 2;
  if (wanted == 0) return Inline(name, {y});
  if (!in.Require(given.size() == wanted, "activation_params has ", given.size(), " values, but ",
                  name, " takes ", wanted)) {
    return y;
  }
  if (name == "Clip") return Clip(y, given[0], given[1]);
  return Inline(name, {y}, {{"alpha", given.front()}, {"beta", given.back()}});
}

Results FusedConv(const Arguments& in) {
  Results results = InlineOn(in, "Conv", {0, 1, 2});
  if (results.empty()) return {};
  auto& [y, layout] = results[0];
  if (in.Has(3)) {
    const TensorDesc& like = in.Desc(0);
    const bool keeps_blocks = !layout && IsBlocked(like.format);
    const TensorDesc desc =
        keeps_blocks ? WithStoredShape(like, y.shape()) : layout.value_or(y.desc());
    const TensorDesc plain = Original(desc);
    if (!RequireShape(in, 3, "Z", plain.shape)) return {};
    y = y + (IsBlocked(desc.format) ? Relayout(in[3], plain, desc) : in[3]);
  }
  y = ConvActivation(in, y);
  return results;
}

Blocks BlocksAsForConv(const Graph::Node& node, absl::Span<const TensorDesc> inputs) {
  return OperatorOrNull("Conv")->blocks(node, inputs);
}

}  // namespace

std::vector<Operator> FusedOperators() {
  const auto flag = [](absl::string_view name) {
    return AttributeDef{name, AttributeType::kBool, 0};
  };
  const AttributeDef alpha{"alpha", AttributeType::kFloat, 1.0};
  std::vector<Operator> operators{
      Unary("com.microsoft.Gelu", "Gelu.", kFloats, [](Value x) { return Inline("Gelu", {x}); }),
      {.name = "com.microsoft.BiasGelu",
       .summary = "Gelu(A + B), where B lies along the last axis.",
       .inputs = {{"A", kFloats}, {"B", kFloats}},
       .outputs = {"C"},
       .define = BiasGelu},
      {.name = "com.microsoft.FastGelu",
       .summary = "The tanh form of Gelu(X + bias).",
       .inputs = {{"X", kFloats}, {"bias", kFloats, Presence::kOptional}},
       .outputs = {"Y"},
       .define = FastGelu},
      {.name = "com.microsoft.QuickGelu",
       .summary = "X * Sigmoid(alpha * X).",
       .inputs = {{"X", kFloats}},
       .outputs = {"Y"},
       .attributes = {{"alpha", AttributeType::kFloat, 1.702}},
       .define = [](const Arguments& in) { return InlineOn(in, "Swish", {0}); },
       .layouts = Layouts::kElementwise},
      {.name = "com.microsoft.BiasSplitGelu",
       .summary = "The first half of X + bias along the last axis, times Gelu of the second.",
       .inputs = {{"X", kFloats}, {"bias", kFloats}},
       .outputs = {"Y"},
       .define = BiasSplitGelu},
      {.name = "com.microsoft.FusedMatMul",
       .summary = "alpha * MatMul(A, B), where A and B may be transposed first.",
       .inputs = {{"A", kFloats}, {"B", kFloats}},
       .outputs = {"Y"},
       .attributes = {alpha, flag("transA"), flag("transB"), flag("transBatchA"),
                      flag("transBatchB")},
       .define = FusedMatMul,
       .layouts = Layouts::kRearranging,
       .multiplies = true},
      {.name = "com.microsoft.FusedGemm",
       .summary = "An activation of Gemm.",
       .inputs = {{"A", kFloats}, {"B", kFloats}, {"C", kFloats, Presence::kOptional}},
       .outputs = {"Y"},
       .attributes = {alpha,
                      {"beta", AttributeType::kFloat, 1.0},
                      flag("transA"),
                      flag("transB"),
                      Choice("activation",
                             {"Identity", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu",
                              "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"}),
                      Optional("activation_alpha", AttributeType::kFloat),
                      Optional("activation_beta", AttributeType::kFloat),
                      Optional("activation_gamma", AttributeType::kFloat)},
       .define = FusedGemm,
       .layouts = Layouts::kRearranging,
       .multiplies = true},
      {.name = "com.microsoft.FusedConv",
       .summary = "An activation of Conv(X, W, B) + Z.",
       .inputs = {{"X", kFloats},
                  {"W", kFloats},
                  {"B", kFloats, Presence::kOptional},
                  {"Z", kFloats, Presence::kOptional}},
       .outputs = {"Y"},
       .attributes =
           SlidingAttributes({{"group", AttributeType::kInt, 1},
                              Optional("kernel_shape", AttributeType::kIntList),
                              Choice("activation", {"Identity", "Clip", "HardSigmoid", "HardSwish",
                                                    "LeakyRelu", "Relu", "Sigmoid", "Tanh"}),
                              Optional("activation_params", AttributeType::kFloatList)}),
       .define = FusedConv,
       .layouts = Layouts::kChannelwise,
       .blocks = BlocksAsForConv,
       .multiplies = true},
  };
  std::ranges::move(FusedNormalisationOperators(), std::back_inserter(operators));
  return operators;
}

}  // namespace opkiln
