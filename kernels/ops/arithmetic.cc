#include <functional>

#include "kernels/ops/families.h"

namespace opkiln {
namespace {

Value Fold(const Arguments& in, Primitive combiner) {
  Value result = in[0];
  for (size_t i = 1; i < in.size(); ++i) result = dsl::Apply(combiner, {result, in[i]});
  return result;
}

Operator Variadic(absl::string_view name, absl::string_view summary, absl::string_view output,
                  DTypeSet dtypes, Value (*formula)(const Arguments&)) {
  const auto define = [formula](const Arguments& in) { return Results{formula(in)}; };
  return {name,
          summary,
          {{"data_0", dtypes, Presence::kVariadic}},
          {output},
          {},
          define,
          Layouts::kElementwise};
}

Value Sign(Value x) {
  return Select(Equal(x, x), Cast(x > 0, x.dtype()) - Cast(x < 0, x.dtype()), x);
}

Results Clip(const Arguments& in) {
  const Value raised = in.Has(1) ? Max(in[0], in[1]) : in[0];
  return {in.ShapedLike(in[0], in.Has(2) ? Min(raised, in[2]) : raised, "min and max")};
}

Results Mod(const Arguments& in) {
  return {in.Bool("fmod") ? Fmod(in[0], in[1]) : FloorMod(in[0], in[1])};
}

Value IntegerPow(Value x, Value y) {
  if (Holds(x.dtype(), y.dtype()))
    return dsl::Apply(Primitive::kIntegerPow, {x, Cast(y, x.dtype())});
  // Modulo 2^64, large powers repeat every 2^62.
  constexpr int64_t kPeriod = int64_t{1} << 62;
  if (y.dtype() == DType::kUint64) y = Select(y < kPeriod, y, (y & (kPeriod - 1)) + kPeriod);
  // An unsigned base must not pass for −1.
  if (x.dtype() == DType::kUint64) x = Select(y < 0, Min(x, 2), x);
  return Cast(dsl::Apply(Primitive::kIntegerPow, {Cast(x, DType::kInt64), Cast(y, DType::kInt64)}),
              x.dtype());
}

Results Pow(const Arguments& in) {
  const DType dtype = in[0].dtype();
  if (!IsFloat(dtype) && !IsFloat(in[1].dtype())) return {IntegerPow(in[0], in[1])};
  const DType working = dsl::Working(dtype);
  const Value base = Cast(in[0], IsFloat(dtype) ? working : DType::kFloat64);
  // A square is a product, whether or not the compiler can see its exponent.
  const Value square = Cast(base * base, working);
  const Stage& known = in[1].stage();
  if (known.primitive == Primitive::kScalar && ToDouble(known.value) == 2 &&
      in[1].rank() <= base.rank() && in[1].elements() == 1) {
    return {RoundLater(square, dtype)};
  }
  const Value exponent = Cast(in[1], DType::kFloat64);
  const Value power =
      dsl::Apply(working == DType::kFloat32 ? Primitive::kRoughPow : Primitive::kPow,
                 {Cast(in[0], DType::kFloat64), exponent});
  return {RoundLater(Select(Equal(exponent, 2), square, Cast(power, working)), dtype)};
}

}  // namespace

std::vector<Operator> ArithmeticOperators() {
  return {
      Binary("Add", "A + B.", kNumbers, std::plus()),
      Binary("Sub", "A - B.", kNumbers, std::minus()),
      Binary("Mul", "A * B.", kNumbers, std::multiplies()),
      Binary("Div",
             "A / B. Integers truncate toward zero, x / 0 is 0, and INT_MIN / -1 is INT_MIN.",
             kNumbers, std::divides()),
      {.name = "Mod",
       .summary = "The remainder of A / B. It has B's sign, for floats too. With fmod it has A's "
                  "sign, and is exact. For integers, x mod 0 is 0.",
       .inputs = {{"A", kNumbers}, {"B", kNumbers}},
       .outputs = {"C"},
       .attributes = {{"fmod", AttributeType::kBool, 0}},
       .define = Mod,
       .layouts = Layouts::kElementwise},
      {.name = "Pow",
       .summary = "X to the power of Y, in X's dtype. For integers, a negative exponent gives 0 "
                  "unless X is 1 or -1, and a float exponent computes in float64 and truncates.",
       .inputs = {{"X", kNumbers}, Separate("Y", kNumbers)},
       .outputs = {"Z"},
       .define = Pow,
       .layouts = Layouts::kElementwise},
      Variadic("Sum", "The sum of the inputs.", "sum", kNumbers,
               [](const Arguments& in) { return Fold(in, Primitive::kAdd); }),
      Variadic("Mean", "The mean of the inputs.", "mean", kFloats,
               [](const Arguments& in) { return Fold(in, Primitive::kAdd) / std::ssize(in); }),
      Variadic("Max", "The greatest input. NaN propagates, and +0 counts as greater than -0.",
               "max", kNumbers, [](const Arguments& in) { return Fold(in, Primitive::kMax); }),
      Variadic("Min", "The least input. NaN propagates, and -0 counts as less than +0.", "min",
               kNumbers, [](const Arguments& in) { return Fold(in, Primitive::kMin); }),
      {.name = "Clip",
       .summary = "The input, but at least min, and then at most max. NaN propagates.",
       .inputs = {{"input", kNumbers},
                  {"min", kNumbers, Presence::kOptional, InputRole::kScalar},
                  {"max", kNumbers, Presence::kOptional, InputRole::kScalar}},
       .outputs = {"output"},
       .define = Clip,
       .layouts = Layouts::kElementwise},
      Unary("Neg", "-X.", kFloats | kSignedInts, std::negate()),
      Unary("Abs", "The magnitude of X.", kNumbers, dsl::Abs),
      Unary("Sign", "-1, 0 or 1. NaN propagates.", kNumbers, Sign, kInputOutput),
      Unary("Reciprocal", "1 / X.", kFloats, [](Value x) { return 1 / x; }),
      Unary("Floor", "X rounded down.", kFloats, dsl::Floor),
      Unary("Ceil", "X rounded up.", kFloats,
            [](Value x) { return dsl::Apply(Primitive::kCeil, {x}); }),
      Unary("Round", "X rounded to the nearest whole number, ties to even.", kFloats, dsl::Rint),
  };
}

}  // namespace opkiln
