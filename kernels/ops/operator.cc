#include "kernels/ops/operator.h"

#include <array>
#include <string>

namespace opkiln {

absl::string_view Name(AttributeType type) {
  constexpr std::array kNames{"int",    "bool",  "float",  "number", "ints",
                              "floats", "dtype", "string", "tensor", "graph"};
  return kNames[static_cast<size_t>(type)];
}

const InputDef* Operator::InputAt(size_t position) const {
  if (position < inputs.size()) return &inputs[position];
  const bool repeats = !inputs.empty() && inputs.back().presence == Presence::kVariadic;
  return repeats ? &inputs.back() : nullptr;
}

AttributeDef Optional(absl::string_view name, AttributeType type) {
  return {.name = name, .type = type, .optional = true};
}

AttributeDef Choice(absl::string_view name, std::vector<absl::string_view> choices) {
  return {name, AttributeType::kString, std::string(choices.front()), std::move(choices)};
}

InputDef Separate(absl::string_view name, DTypeSet dtypes, Presence presence) {
  return {name, dtypes, presence, InputRole::kSeparate};
}

InputDef Deciding(absl::string_view name, Presence presence, AttributeType type,
                  absl::string_view alias) {
  DTypeSet dtypes = kIntegers;
  if (type == AttributeType::kBool) dtypes = {DType::kBool};
  if (type == AttributeType::kFloat || type == AttributeType::kNumber ||
      type == AttributeType::kFloatList) {
    dtypes = kNumbers;
  }
  return {name, dtypes, presence, InputRole::kDecidesShape, type, alias};
}

Operator HostOperator(absl::string_view name, absl::string_view summary,
                      std::vector<InputDef> inputs, std::vector<absl::string_view> outputs,
                      std::vector<AttributeDef> attributes,
                      std::function<absl::StatusOr<RunValues>(HostArguments&)> run,
                      std::function<Descriptions(const DescribedArguments&)> describe) {
  for (InputDef& input : inputs) input.role = InputRole::kSeparate;
  return {.name = name,
          .summary = summary,
          .inputs = std::move(inputs),
          .outputs = std::move(outputs),
          .attributes = std::move(attributes),
          .run = std::move(run),
          .describe = std::move(describe)};
}

Operator Unary(absl::string_view name, absl::string_view summary, DTypeSet dtypes,
               std::function<dsl::Value(dsl::Value)> formula, Ends ends) {
  auto define = [formula = std::move(formula)](const Arguments& in) {
    return Results{formula(in[0])};
  };
  return {name, summary,           {{ends.input, dtypes}}, {ends.output},
          {},   std::move(define), Layouts::kElementwise};
}

Operator Binary(absl::string_view name, absl::string_view summary, DTypeSet dtypes,
                std::function<dsl::Value(dsl::Value, dsl::Value)> formula) {
  auto define = [formula = std::move(formula)](const Arguments& in) {
    return Results{formula(in[0], in[1])};
  };
  return {name, summary,           {{"A", dtypes}, {"B", dtypes}}, {"C"},
          {},   std::move(define), Layouts::kElementwise};
}

}  // namespace opkiln
