#include <cmath>
#include <numbers>

#include "kernels/ops/families.h"

namespace opkiln {
namespace {

// An elementwise function of floats, with attributes.
Operator Activation(absl::string_view name, absl::string_view summary,
                    std::vector<AttributeDef> attributes,
                    Value (*formula)(Value, const Arguments&)) {
  const auto define = [formula](const Arguments& in) { return Results{formula(in[0], in)}; };
  return {
      name, summary, {{"X", kFloats}}, {"Y"}, std::move(attributes), define, Layouts::kElementwise};
}

AttributeDef Float(absl::string_view name, double default_value) {
  return {name, AttributeType::kFloat, default_value};
}

// x × weight, where a weight of 0 outweighs an infinite x.
Value Weighted(Value x, Value weight) {
  return Select(Equal(weight, 0), CopySign(0, x), x) * weight;
}

// Exp of a negative number cannot overflow.
Value Sigmoid(Value x) {
  const Value small = Exp(-Abs(x));
  return Select(x < 0, small, 1) / (1 + small);
}

// x × sigmoid(z). Exp comes in as two roots, since it underflows before the product does.
Value TimesSigmoid(Value x, Value z) {
  const Value root = Exp(Abs(z) * -0.5);
  return Select(z < 0, Weighted(x, root) * root, x) / MulAdd(root, root, 1);
}

Value Swish(Value x, const Arguments& in) {
  const double alpha = in.Float("alpha");
  return alpha == 0 ? x * 0.5 : TimesSigmoid(x, x * alpha);
}

// 1 + tanh(u) is 2 sigmoid(2u), which does not cancel.
Value Gelu(Value x, const Arguments& in) {
  if (in.String("approximate") == "none") return dsl::Apply(Primitive::kGelu, {x});
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return TimesSigmoid(x, x * MulAdd(x * x, kScale * 0.044715, kScale));
}

// tanh(softplus(x)) is n / (n + 2), where n = e^x (e^x + 2). From 40 on, that is 1.
Value Mish(Value x) {
  const Value root = Exp(Min(x, 40) * 0.5);
  const Value power = root * root;
  const Value n = MulAdd(power, power, power * 2);
  const Value ratio = Select(x < -1, power + 2, n) / (n + 2);
  return Select(x < -1, Weighted(x, root) * ratio * root, x * ratio);
}

Value Softplus(Value x) { return Max(x, 0) + Log1p(Exp(-Abs(x))); }

Value Softsign(Value x) {
  const Value size = Min(Abs(x), 0x1p64);
  return CopySign(size / (1 + size), x);
}

Value HardSwish(Value x) { return Weighted(x, Clip(x + 3, 0, 6) / 6); }

Value HardSigmoid(Value x, const Arguments& in) {
  return Clip(MulAdd(x, in.Float("alpha"), in.Float("beta")), 0, 1);
}

Value Leaky(Value x, dsl::Term slope) { return Select(x < 0, x * slope, x); }

Value Elu(Value x, const Arguments& in) { return Select(x < 0, Expm1(x) * in.Float("alpha"), x); }

Value Celu(Value x, const Arguments& in) {
  const double alpha = in.Float("alpha");
  in.Require(alpha != 0, "alpha must not be 0");
  return Select(x < 0, Expm1(x / alpha) * alpha, x);
}

// Integers stay exact where the bias is whole.
Value Offset(Value x, double amount) {
  if (IsFloat(x.dtype())) return x + amount;
  if (amount != std::trunc(amount) || std::abs(amount) >= 0x1p63) {
    return Cast(Cast(x, DType::kFloat64) + amount, x.dtype());
  }
  return x + Cast(x.builder().Fill(amount, DType::kInt64), x.dtype());
}

Results Shrink(const Arguments& in) {
  const Value x = in[0];
  const Value real = IsFloat(x.dtype()) ? x : Cast(x, DType::kFloat64);
  const double bias = in.Float("bias");
  const double lambd = in.Float("lambd");
  return {Select(real < -lambd, Offset(x, bias), Select(real > lambd, Offset(x, -bias), 0))};
}

Results SwiGlu(const Arguments& in) {
  if (in.Has(1)) return {Swish(in[0], in) * in[1]};
  const Value x = in[0];
  const size_t axis = in.Axis("axis", x);
  if (!in.ok() || !in.Require(x.size(axis) % 2 == 0, "without B, axis ", axis, " of ",
                              ToString(x.desc()), " is halved, so its size must be even")) {
    return {};
  }
  const int64_t half = x.size(axis) / 2;
  return {Swish(Slice(x, axis, 0, half), in) * Slice(x, axis, half, half)};
}

Results GeGlu(const Arguments& in) {
  in.Require(in[0].shape() == in[1].shape(), "A is ", ToString(in.Desc(0)), " and B is ",
             ToString(in.Desc(1)), ", but they must have one shape");
  return {Gelu(in[0], in) * in[1]};
}

}  // namespace

std::vector<Operator> ActivationOperators() {
  return {
      Unary("Relu", "max(X, 0). NaN propagates.", kNumbers, [](Value x) { return Max(x, 0); }),
      Activation("LeakyRelu", "X, or below 0, alpha * X.", {Float("alpha", 0.01)},
                 [](Value x, const Arguments& in) { return Leaky(x, in.Float("alpha")); }),
      {.name = "PRelu",
       .summary = "X, or below 0, slope * X.",
       .inputs = {{"X", kNumbers}, {"slope", kNumbers}},
       .outputs = {"Y"},
       .define =
           [](const Arguments& in) {
             return Results{in.ShapedLike(in[0], Leaky(in[0], in[1]), "slope")};
           },
       .layouts = Layouts::kElementwise},
      Activation("ThresholdedRelu", "X above alpha, and 0 elsewhere. NaN gives 0.",
                 {Float("alpha", 1)},
                 [](Value x, const Arguments& in) { return Select(x > in.Float("alpha"), x, 0); }),
      Activation("Elu", "X, or below 0, alpha * (exp(X) - 1).", {Float("alpha", 1)}, Elu),
      Activation(
          "Selu", "gamma * Elu(X).",
          {Float("alpha", 1.67326319217681884765625), Float("gamma", 1.05070102214813232421875)},
          [](Value x, const Arguments& in) { return Elu(x, in) * in.Float("gamma"); }),
      Activation("Celu", "X, or below 0, alpha * (exp(X / alpha) - 1).", {Float("alpha", 1)}, Celu),
      Activation("Gelu", "X times the normal distribution function of X.",
                 {Choice("approximate", {"none", "tanh"})}, Gelu),
      Unary("Sigmoid", "1 / (1 + exp(-X)).", kFloats, Sigmoid),
      Activation("HardSigmoid", "alpha * X + beta, kept between 0 and 1.",
                 {Float("alpha", 0.2), Float("beta", 0.5)}, HardSigmoid),
      Activation("Swish", "X * Sigmoid(alpha * X).", {Float("alpha", 1)}, Swish),
      Unary("HardSwish", "X times (X + 3) / 6, which is kept between 0 and 1.", kFloats, HardSwish),
      {.name = "SwiGLU",
       .summary = "Swish(A) * B. Without B, they are the two halves of A along the axis.",
       .inputs = {{"A", kFloats}, {"B", kFloats, Presence::kOptional}},
       .outputs = {"Y"},
       .attributes = {Float("alpha", 1), {"axis", AttributeType::kInt, -1}},
       .define = SwiGlu,
       .layouts = Layouts::kElementwise},
      {.name = "GeGLU",
       .summary = "Gelu(A) * B.",
       .inputs = {{"A", kFloats}, {"B", kFloats}},
       .outputs = {"Y"},
       .attributes = {Choice("approximate", {"none", "tanh"})},
       .define = GeGlu,
       .layouts = Layouts::kElementwise},
      Unary("Softplus", "log(1 + exp(X)).", kFloats, Softplus),
      Unary("Mish", "X * tanh(Softplus(X)).", kFloats, Mish),
      Unary("Softsign", "The input over 1 plus its magnitude.", kFloats, Softsign, kInputOutput),
      {.name = "Shrink",
       .summary = "0 within lambd of 0, and elsewhere the input moved toward 0 by the bias. NaN "
                  "gives 0. For integers, a bias that is not whole computes in float64, and the "
                  "result truncates and saturates.",
       .inputs = {{"input", kNumbers}},
       .outputs = {"output"},
       .attributes = {Float("bias", 0), Float("lambd", 0.5)},
       .define = Shrink,
       .layouts = Layouts::kElementwise},
  };
}

}  // namespace opkiln
