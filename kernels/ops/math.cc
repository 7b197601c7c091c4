#include "kernels/ops/families.h"

namespace opkiln {
namespace {

Operator Function(absl::string_view name, absl::string_view summary, Primitive primitive) {
  const auto formula = [primitive](Value x) { return dsl::Apply(primitive, {x}); };
  return Unary(name, summary, kFloats, formula, kInputOutput);
}

}  // namespace

std::vector<Operator> MathOperators() {
  return {
      Unary("Sqrt", "The square root of X.", kFloats, dsl::Sqrt),
      Function("Exp", "e to the power of the input.", Primitive::kExp),
      Function("Expm1", "Exp, less 1. A result near 0 keeps its digits.", Primitive::kExpm1),
      Function("Log", "The natural logarithm.", Primitive::kLog),
      Function("Log1p", "Log of 1 + the input. A result near 0 keeps its digits.",
               Primitive::kLog1p),
      Function("Erf", "The error function.", Primitive::kErf),
      Function("Sin", "The sine.", Primitive::kSin),
      Function("Cos", "The cosine.", Primitive::kCos),
      Function("Tan", "The tangent.", Primitive::kTan),
      Function("Asin", "The inverse sine.", Primitive::kAsin),
      Function("Acos", "The inverse cosine.", Primitive::kAcos),
      Function("Atan", "The inverse tangent.", Primitive::kAtan),
      Function("Sinh", "The hyperbolic sine.", Primitive::kSinh),
      Function("Cosh", "The hyperbolic cosine.", Primitive::kCosh),
      Function("Tanh", "The hyperbolic tangent.", Primitive::kTanh),
      Function("Asinh", "The inverse hyperbolic sine.", Primitive::kAsinh),
      Function("Acosh", "The inverse hyperbolic cosine.", Primitive::kAcosh),
      Function("Atanh", "The inverse hyperbolic tangent.", Primitive::kAtanh),
  };
}

}  // namespace opkiln
