#include <cmath>
#include <functional>

#include "kernels/ops/families.h"

namespace opkiln {
namespace {

constexpr DTypeSet kBool{DType::kBool};

Results IsInf(const Arguments& in) {
  // Nothing equals NaN.
  return {Equal(in[0], in.Bool("detect_positive") ? INFINITY : NAN) |
          Equal(in[0], in.Bool("detect_negative") ? -INFINITY : NAN)};
}

Results BitShift(const Arguments& in) {
  const bool left = in.String("direction") == "LEFT";
  return {dsl::Apply(left ? Primitive::kShiftLeft : Primitive::kShiftRight, {in[0], in[1]})};
}

}  // namespace

std::vector<Operator> LogicOperators() {
  return {
      Binary("Equal", "A == B.", kAllDTypes, dsl::Equal),
      Binary("Less", "A < B.", kNumbers, dsl::operator<),
      Binary("LessOrEqual", "A <= B.", kNumbers, dsl::operator<=),
      Binary("Greater", "A > B.", kNumbers, dsl::operator>),
      Binary("GreaterOrEqual", "A >= B.", kNumbers, dsl::operator>=),
      Unary("IsNaN", "Whether X is NaN.", kFloats, dsl::IsNaN),
      {.name = "IsInf",
       .summary = "Whether X is infinite.",
       .inputs = {{"X", kFloats}},
       .outputs = {"Y"},
       .attributes = {{"detect_negative", AttributeType::kBool, 1},
                      {"detect_positive", AttributeType::kBool, 1}},
       .define = IsInf,
       .layouts = Layouts::kElementwise},
      {.name = "Where",
       .summary = "X where the condition holds, and Y elsewhere.",
       .inputs = {Separate("condition", kBool), {"X", kAllDTypes}, {"Y", kAllDTypes}},
       .outputs = {"output"},
       .define = [](const Arguments& in) { return Results{Select(in[0], in[1], in[2])}; },
       .layouts = Layouts::kElementwise},
      Binary("And", "A and B.", kBool, std::bit_and()),
      Binary("Or", "A or B.", kBool, std::bit_or()),
      Binary("Xor", "A or B, but not both.", kBool, std::bit_xor()),
      Unary("Not", "Not X.", kBool, std::bit_not()),
      Binary("BitwiseAnd", "The bits set in both A and B.", kIntegers, std::bit_and()),
      Binary("BitwiseOr", "The bits set in A or B.", kIntegers, std::bit_or()),
      Binary("BitwiseXor", "The bits in which A and B differ.", kIntegers, std::bit_xor()),
      Unary("BitwiseNot", "Every bit of X flipped.", kIntegers, std::bit_not()),
      {.name = "BitShift",
       .summary = "X shifted by Y bits. A count that is negative or too large shifts all bits out. "
                  "A right shift keeps the sign.",
       .inputs = {{"X", kIntegers}, {"Y", kIntegers}},
       .outputs = {"Z"},
       .attributes = {{"direction", AttributeType::kString, {}, {"LEFT", "RIGHT"}}},
       .define = BitShift,
       .layouts = Layouts::kElementwise},
  };
}

}  // namespace opkiln
