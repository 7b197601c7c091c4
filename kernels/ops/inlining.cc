#include "kernels/ops/inlining.h"

#include "kernels/ops/registry.h"

namespace opkiln {
namespace {

Results DefineInline(dsl::Builder& builder, absl::string_view name,
                     std::vector<std::optional<Arguments::Input>> inputs, Attributes attributes) {
  if (!builder.status.ok()) return {};
  const Operator& op = *OperatorOrNull(name);
  for (const AttributeDef& def : op.attributes) {
    if (def.default_value) attributes.emplace(def.name, *def.default_value);
  }
  Results results = op.define(Arguments(builder, std::move(inputs), std::move(attributes), 0));
  return builder.status.ok() ? results : Results();
}

}  // namespace

Results InlineOn(const Arguments& in, absl::string_view op, std::initializer_list<size_t> inputs) {
  std::vector<std::optional<Arguments::Input>> chosen;
  for (size_t input : inputs) {
    chosen.emplace_back();
    if (in.Has(input)) chosen.back() = Arguments::Input{in[input], in.Desc(input)};
  }
  return DefineInline(in.builder(), op, std::move(chosen), in.attributes());
}

dsl::Value Inline(absl::string_view op, const std::vector<std::optional<dsl::Value>>& operands,
                  Attributes attributes) {
  std::vector<std::optional<Arguments::Input>> inputs;
  for (const std::optional<dsl::Value>& operand : operands) {
    inputs.emplace_back();
    if (operand) inputs.back() = Arguments::Input{*operand, operand->desc()};
  }
  const dsl::Value first = *operands.front();
  const Results results =
      DefineInline(first.builder(), op, std::move(inputs), std::move(attributes));
  return results.empty() ? first : results.front().value;
}

std::optional<dsl::Value> IfGiven(const Arguments& in, size_t input) {
  return in.Has(input) ? std::optional(in[input]) : std::nullopt;
}

bool Unsupported(const Arguments& in, bool is_used, absl::string_view feature) {
  if (is_used) {
    in.builder().status.Update(
        absl::UnimplementedError(absl::StrCat(feature, " is not supported")));
  }
  return in.ok();
}

}  // namespace opkiln
