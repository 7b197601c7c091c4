#include "cli/common/tensors/literal_dtypes.h"

#include <algorithm>

#include "absl/strings/numbers.h"

namespace opkiln::cli {
namespace {

using Inputs = std::vector<const PendingInput*>;

bool Accepts(const PendingInput& input, DType dtype) {
  return input.info == nullptr || std::ranges::count(input.info->dtypes, Name(dtype)) > 0;
}

bool DecidesShape(const PendingInput& input) {
  return input.info != nullptr && input.info->decides_shape;
}

bool Fits(const PendingInput& literal, DType dtype) {
  const bool is_bit = std::ranges::all_of(
      literal.literal->elements, [](const auto& text) { return text == "0" || text == "1"; });
  if (dtype == DType::kBool && literal.literal->kind != ValueKind::kBool && !is_bit) return false;
  return Accepts(literal, dtype) && ToTensor(*literal.literal, dtype).ok();
}

bool IsAboveInt64(const std::string& element) {
  uint64_t value = 0;
  return absl::SimpleAtoi(element, &value) && value > INT64_MAX;
}

// The dtype that the literals' own text suggests, or else the nearest that the operator accepts.
DType NaturalDType(const Inputs& literals, ValueKind kind) {
  DType natural = kind == ValueKind::kBool ? DType::kBool : DType::kInt64;
  bool has_elements = false;
  for (const PendingInput* input : literals) {
    if (std::ranges::any_of(input->literal->elements, IsAboveInt64)) natural = DType::kUint64;
    has_elements |= !input->literal->elements.empty();
  }
  if (kind == ValueKind::kReal || !has_elements) natural = DType::kFloat32;
  for (DType dtype : {natural, DType::kFloat32}) {
    if (std::ranges::all_of(literals, [&](auto* input) { return Accepts(*input, dtype); })) {
      return dtype;
    }
  }
  for (DType dtype : {DType::kInt64, DType::kUint8, DType::kInt8, DType::kInt32, DType::kBool}) {
    if (std::ranges::all_of(literals, [&](auto* input) { return Fits(*input, dtype); }))
      return dtype;
  }
  return DType::kFloat32;
}

// The one dtype of all literals among the operands. Fractions in an input with a dtype of its own,
// such as Pow's exponent, count too.
DType SharedDType(const Inputs& operands, const Inputs& independent_inputs) {
  Inputs literals;
  ValueKind kind = ValueKind::kBool;
  for (const PendingInput* input : operands) {
    if (!input->literal) continue;
    literals.push_back(input);
    kind = std::max(kind, input->literal->kind);
  }
  for (const PendingInput* input : operands) {
    if (!input->tensor) continue;
    const std::vector<Tensor>& items = input->tensor->items;
    const DType dtype = (items.empty() ? *input->tensor : items.front()).desc.dtype;
    if (KindOf(dtype) >= kind) return dtype;
  }
  for (const PendingInput* input : independent_inputs) {
    if (DecidesShape(*input)) continue;
    if (input->literal && input->literal->kind == ValueKind::kReal) kind = ValueKind::kReal;
    if (!input->tensor || !IsFloat(input->tensor->desc.dtype)) continue;
    const DType dtype = input->tensor->desc.dtype;
    if (std::ranges::all_of(literals, [&](auto* one) { return Accepts(*one, dtype); }))
      return dtype;
  }
  return NaturalDType(literals, kind);
}

DType OwnDType(const PendingInput& input, DType shared) {
  const ValueKind kind = input.literal->kind;
  if (input.info->dtypes.size() == 1) return ParseDType(input.info->dtypes[0]).value_or(shared);
  // A 16-bit float would round an index or a count.
  const bool keeps_values =
      kind == ValueKind::kReal || !kHalfFloats.Contains(shared) || !Accepts(input, DType::kInt64);
  const bool shares =
      !DecidesShape(input) && KindOf(shared) >= kind && keeps_values && Fits(input, shared);
  return shares ? shared : NaturalDType({&input}, kind);
}

}  // namespace

std::vector<DType> ChooseLiteralDTypes(const std::vector<PendingInput>& inputs,
                                       std::optional<DType> asked) {
  // Range's inputs all decide a shape, and yet they give the result its dtype.
  const bool only_shapes = std::ranges::all_of(inputs, DecidesShape);
  const bool has_no_operand = std::ranges::all_of(inputs, [](const PendingInput& input) {
    return input.info != nullptr && input.info->own_dtype;
  });
  const auto has_own_dtype = [&](const PendingInput& input) {
    // A host operator has no operands, so its data leads in their place.
    if (&input == inputs.data() && has_no_operand && !DecidesShape(input) &&
        Accepts(input, DType::kBool) && Accepts(input, DType::kFloat32)) {
      return false;
    }
    if (input.info == nullptr || (only_shapes && Accepts(input, DType::kFloat32))) return false;
    return input.info->own_dtype || input.info->dtypes.size() == 1;
  };
  Inputs operands;
  Inputs independent_inputs;
  for (const PendingInput& input : inputs)
    (has_own_dtype(input) ? independent_inputs : operands).push_back(&input);
  const DType shared = asked.value_or(SharedDType(operands, independent_inputs));
  std::vector<DType> dtypes;
  dtypes.reserve(inputs.size());
  for (const PendingInput& input : inputs) {
    dtypes.push_back(input.literal && has_own_dtype(input) ? OwnDType(input, shared) : shared);
  }
  return dtypes;
}

}  // namespace opkiln::cli
