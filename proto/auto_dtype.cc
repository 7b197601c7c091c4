#include "proto/auto_dtype.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/strings/match.h"
#include "kernels/tensor/number.h"

namespace opkiln::wire {
namespace {

using Group = InputRule::Group;

// For numbers with nothing to go by. uint8 is ONNX's choice for a zero point.
constexpr std::array kPreferred{DType::kInt64,   DType::kUint64,  DType::kUint8, DType::kInt8,
                                DType::kUint16,  DType::kInt16,   DType::kInt32, DType::kUint32,
                                DType::kFloat64, DType::kFloat32, DType::kBool};

struct Input {
  size_t entry = 0;
  const v1::Tensor* tensor = nullptr;
  InputRule rule;
  std::optional<DType> dtype;  // Where it states one.
};

bool HoldsIntegers(DType dtype, const v1::Tensor& tensor) {
  const auto is_exact = [dtype](auto integer) {
    std::array<std::byte, sizeof(double)> element{};
    if (!StoreNumber(integer, dtype, element.data()).ok()) return false;
    return std::visit([&](auto held) { return static_cast<long double>(held) == integer; },
                      LoadNumber(dtype, element.data()));
  };
  return std::ranges::all_of(tensor.int_values(), is_exact) &&
         std::ranges::all_of(tensor.uint_values(), is_exact);
}

// The widest float among these inputs that `rule` accepts, or else the widest integer.
std::optional<DType> Widest(const std::vector<Input>& inputs, const InputRule& rule, bool real) {
  const auto order = [](DType dtype) { return std::pair(IsFloat(dtype), SizeOf(dtype)); };
  std::optional<DType> widest;
  for (const Input& input : inputs) {
    if (!input.dtype || !(real ? kFloats : kNumbers).Contains(*input.dtype)) continue;
    if (!rule.accepted.Contains(*input.dtype)) continue;
    if (!widest || order(*input.dtype) > order(*widest)) widest = input.dtype;
  }
  return widest;
}

DType Choose(const Input& input, const std::vector<Input>& all) {
  const Group group = input.rule.group;
  std::vector<Input> peers;
  std::vector<Input> tensors;
  bool real = !input.tensor->values().empty();
  for (const Input& other : all) {
    if (other.rule.group != Group::kShapes) tensors.push_back(other);
    if (other.rule.group == group && group != Group::kAlone) peers.push_back(other);
    // Range(0, 1, 0.25) and Pow(2, 0.5) are in floats throughout.
    const bool is_alike = (other.rule.group == Group::kShapes) == (group == Group::kShapes);
    real |= is_alike && HasAutoDType(*other.tensor) && !other.tensor->values().empty() &&
            input.rule.accepted.Contains(DType::kFloat64);
  }
  std::optional<DType> beside = Widest(peers, input.rule, real);
  // An operand that does not fit is an error, where another dtype would change the result's.
  if (beside && group == Group::kOperands) return *beside;
  if (group != Group::kShapes) beside = Widest(tensors, input.rule, real);
  if (beside && HoldsIntegers(*beside, *input.tensor)) return *beside;

  const bool is_empty = input.tensor->int_values().empty() && input.tensor->uint_values().empty();
  if ((real || is_empty) && input.rule.accepted.Contains(DType::kFloat64)) return DType::kFloat64;
  for (DType dtype : kPreferred) {
    if (!input.rule.accepted.Contains(dtype) || (real && !IsFloat(dtype))) continue;
    if (HoldsIntegers(dtype, *input.tensor)) return dtype;
  }
  // The operator will refuse it, and list what it takes.
  return real ? DType::kFloat64 : DType::kInt64;
}

}  // namespace

bool HasAutoDType(const v1::Tensor& tensor) {
  return absl::EqualsIgnoreCase(tensor.dtype(), "auto") && tensor.data().empty() &&
         tensor.handle().empty();
}

void ChooseAutoDTypes(v1::ExecuteRequest& request, absl::FunctionRef<InputRule(int)> rule_at) {
  std::vector<Input> inputs;
  // One input of each kind that a choice can tell apart, so that the time is linear.
  std::map<std::tuple<Group, std::optional<DType>, bool>, Input> kinds;
  int position = -1;
  int64_t items_left = 0;
  for (const v1::Tensor& tensor : request.inputs()) {
    // A sequence's tensors are all at the position of its own entry.
    if (items_left-- == 0) {
      ++position;
      items_left = tensor.sequence_length();
    }
    Input& input = inputs.emplace_back(inputs.size(), &tensor, rule_at(position));
    if (!HasAutoDType(tensor) && !tensor.dtype().empty()) {
      if (const auto dtype = ParseDType(tensor.dtype()); dtype.ok()) input.dtype = *dtype;
    }
    kinds.try_emplace(
        {input.rule.group, input.dtype, HasAutoDType(tensor) && !tensor.values().empty()}, input);
  }
  std::vector<Input> examples;
  examples.reserve(kinds.size());
  for (const auto& [kind, input] : kinds) examples.push_back(input);
  // Of two dtypes that are equally wide, the earlier input's counts.
  std::ranges::sort(examples, {}, &Input::entry);
  // No choice may depend on an earlier one.
  std::vector<std::pair<int, DType>> choices;
  for (int i = 0; i < request.inputs_size(); ++i) {
    if (HasAutoDType(request.inputs(i))) choices.emplace_back(i, Choose(inputs[i], examples));
  }
  for (const auto& [i, dtype] : choices) {
    request.mutable_inputs(i)->set_dtype(std::string(Name(dtype)));
  }
}

}  // namespace opkiln::wire
