#include "service/plugin/binding.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "kernels/lower/coerce.h"
#include "kernels/sim/ascendc/launch.h"
#include "kernels/tensor/status.h"

namespace opkiln::plugin {
namespace {

constexpr int64_t kLargestWorkspace = int64_t{1} << 48;

template <typename Items>
std::string NamesOf(const Items& items) {
  const auto append = [](std::string* out, const auto& item) { *out += item.name; };
  return items.empty() ? "none" : absl::StrJoin(items, ", ", append);
}

Value ValueOf(const Attribute& attribute) {
  if (const auto* list = std::get_if<std::vector<int64_t>>(&attribute))
    return Shape(list->begin(), list->end());
  if (const auto* real = std::get_if<double>(&attribute)) return *real;
  return std::get<int64_t>(attribute);
}

class Binder {
 public:
  Binder(const Spec& spec, const PlanRequest& request)
      : spec_(spec), request_(request), scope_{request.soc, ValuesOf(*request.soc)} {}

  absl::StatusOr<Binding> Bind(const Binding::Tiler& tile);

 private:
  absl::Status TakeInputs();
  absl::Status ChooseVariant();
  absl::Status TakeAttributes();
  absl::Status RunSteps();
  absl::Status RunHostCode(const Binding::Tiler& tile);
  absl::Status EvaluateLaunch();
  absl::Status DescribeOutputs();
  absl::Status FillArguments();
  absl::Status Store(const Spec::Field& field, std::byte* place);
  absl::StatusOr<Value> Evaluate(const Spec::Formula& formula);
  absl::StatusOr<int64_t> Count(const std::optional<Spec::Formula>& formula, int64_t most);
  absl::Status At(const Spec::Formula& formula, const absl::Status& status) const;
  std::string Given() const;

  const Spec& spec_;
  const PlanRequest& request_;
  Scope scope_;
  Binding binding_;
};

absl::StatusOr<Binding> Binder::Bind(const Binding::Tiler& tile) {
  binding_.soc = request_.soc;
  RETURN_IF_ERROR(TakeInputs());
  RETURN_IF_ERROR(ChooseVariant());
  RETURN_IF_ERROR(TakeAttributes());
  RETURN_IF_ERROR(RunSteps());
  RETURN_IF_ERROR(spec_.has_host_code ? RunHostCode(tile) : EvaluateLaunch());
  RETURN_IF_ERROR(DescribeOutputs());
  RETURN_IF_ERROR(FillArguments());
  return std::move(binding_);
}

absl::Status Binder::TakeInputs() {
  const size_t given = request_.inputs.size();
  if (given > spec_.inputs.size() ||
      !std::ranges::all_of(absl::MakeSpan(spec_.inputs).subspan(given),
                           &Spec::Tensor::is_optional)) {
    return InvalidArgument("got ", given, " inputs, but it takes ", spec_.inputs.size(), " (",
                           NamesOf(spec_.inputs), ")");
  }
  binding_.inputs.resize(spec_.inputs.size());
  for (size_t i = 0; i < spec_.inputs.size(); ++i) {
    const Spec::Tensor& input = spec_.inputs[i];
    if (i < given && request_.inputs[i]) {
      binding_.inputs[i] = request_.inputs[i]->desc;
      RETURN_IF_ERROR(WithContext("input " + input.name, Validate(*binding_.inputs[i])));
    } else if (!input.is_optional) {
      return InvalidArgument("input ", input.name, " is required");
    }
    const TensorDesc desc = binding_.inputs[i].value_or(TensorDesc{input.dtypes.front(), {0}});
    scope_.values[input.name] = desc.shape;
    scope_.dtypes[input.name] = desc.dtype;
  }
  return absl::OkStatus();
}

absl::Status Binder::ChooseVariant() {
  std::vector<std::string> offers;
  for (size_t variant = 0; variant < spec_.variants(); ++variant) {
    const auto dtype_of = [&](const Spec::Tensor& tensor) { return tensor.dtypes[variant]; };
    const DType result = dtype_of(spec_.outputs.front());
    const auto fits = [&](const Spec::Tensor& input, const std::optional<TensorDesc>& desc) {
      return !desc || desc->dtype == dtype_of(input);
    };
    if (request_.out_dtype.value_or(result) == result &&
        std::ranges::equal(spec_.inputs, binding_.inputs, fits)) {
      binding_.variant = variant;
      for (const Spec::Tensor& output : spec_.outputs)
        scope_.dtypes[output.name] = dtype_of(output);
      return absl::OkStatus();
    }
    const auto append = [&](std::string* out, const Spec::Tensor& tensor) {
      absl::StrAppend(out, Name(dtype_of(tensor)));
    };
    offers.push_back(
        absl::StrCat("(", absl::StrJoin(spec_.inputs, ", ", append), ") to ", Name(result)));
  }
  return InvalidArgument(
      "got ", Given(),
      request_.out_dtype ? absl::StrCat(" and out_dtype ", Name(*request_.out_dtype)) : "",
      ", but it was built for ", absl::StrJoin(offers, " and "));
}

absl::Status Binder::TakeAttributes() {
  for (const auto& [name, value] : request_.attributes) {
    if (std::ranges::count(spec_.attributes, name, &Spec::Attribute::name) > 0) continue;
    return InvalidArgument("unknown attribute ", Quote(name), "; its attributes are ",
                           NamesOf(spec_.attributes));
  }
  for (const Spec::Attribute& attribute : spec_.attributes) {
    const auto given = request_.attributes.find(attribute.name);
    const bool is_given = given != request_.attributes.end();
    if (!is_given && !attribute.default_value)
      return InvalidArgument("attribute ", attribute.name, " is required");
    const absl::StatusOr<Attribute> value =
        is_given ? Coerce(given->second, attribute.definition()) : *attribute.default_value;
    if (!value.ok()) return WithContext("attribute " + attribute.name, value.status());
    binding_.attributes.push_back(*value);
    if (attribute.has_value()) scope_.values[attribute.name] = ValueOf(*value);
  }
  return absl::OkStatus();
}

absl::Status Binder::RunSteps() {
  for (const auto& [name, formula] : spec_.steps) {
    if (!name.empty()) {
      ASSIGN_OR_RETURN(scope_.values[name], Evaluate(formula));
      if (scope_.dtypes.contains(name))
        RETURN_IF_ERROR(At(formula, AsList(scope_.values[name]).status()));
      continue;
    }
    const absl::StatusOr<Value> value = formula.expression.evaluate(scope_);
    const absl::StatusOr<int64_t> holds = value.ok() ? AsInteger(*value) : value.status();
    RETURN_IF_ERROR(At(formula, holds.status()));
    if (*holds == 0)
      return InvalidArgument("it requires ", formula.expression.text, ", but got ", Given());
  }
  return absl::OkStatus();
}

absl::Status Binder::RunHostCode(const Binding::Tiler& tile) {
  std::vector<bool> is_open;
  for (const Spec::Tensor& output : spec_.outputs) {
    const auto shape = scope_.values.find(output.name);
    is_open.push_back(shape == scope_.values.end());
    binding_.outputs.push_back(
        {scope_.dtypes[output.name], is_open.back() ? Shape() : std::get<Shape>(shape->second)});
  }
  if (const absl::Status status = tile(binding_, is_open); !status.ok()) {
    return WithContext("the host code fails for " + Given(), status);
  }
  if (binding_.workspace_bytes < 0 || binding_.workspace_bytes > kLargestWorkspace) {
    return InvalidArgument("the host code asks for a workspace of ",
                           static_cast<uint64_t>(binding_.workspace_bytes), " bytes");
  }
  if (binding_.blocks < 0)
    return InvalidArgument("the host code does not call SetBlockDim for ", Given());
  scope_.values[kBlockDim] = binding_.blocks;
  // The steps have only given it its default.
  binding_.text = absl::StrReplaceAll(binding_.text, {{absl::StrCat(kBlockDim, " = 1\n"), ""}});
  for (size_t i = 0; i < spec_.outputs.size(); ++i) {
    const Value& shape = scope_.values[spec_.outputs[i].name] = binding_.outputs[i].shape;
    if (is_open[i])
      absl::StrAppend(&binding_.text, "the shape of ", spec_.outputs[i].name, " = ",
                      ToString(shape), "\n");
  }
  binding_.outputs.clear();
  absl::StrAppend(&binding_.text, kBlockDim, " = ", binding_.blocks,
                  "\ntiling_key = ", binding_.tiling_key,
                  "\nworkspace = ", binding_.workspace_bytes,
                  "\ntiling data = ", absl::BytesToHexString(binding_.tiling), "\n");
  return absl::OkStatus();
}

absl::Status Binder::EvaluateLaunch() {
  ASSIGN_OR_RETURN(binding_.workspace_bytes, Count(spec_.workspace, kLargestWorkspace));
  ASSIGN_OR_RETURN(binding_.tiling_key, Count(spec_.tiling_key, INT64_MAX));
  binding_.tiling.resize(spec_.tiling_bytes);
  for (const Spec::Field& field : spec_.tiling) {
    RETURN_IF_ERROR(Store(field, reinterpret_cast<std::byte*>(&binding_.tiling[field.offset])));
  }
  return absl::OkStatus();
}

absl::Status Binder::DescribeOutputs() {
  if (request_.outputs < 0 || request_.outputs > std::ssize(spec_.outputs)) {
    return InvalidArgument("asked for ", request_.outputs, " outputs, but it has ",
                           spec_.outputs.size());
  }
  for (const Spec::Tensor& output : spec_.outputs) {
    TensorDesc desc{scope_.dtypes[output.name], std::get<Shape>(scope_.values[output.name])};
    RETURN_IF_ERROR(WithContext("output " + output.name, Validate(desc)));
    if (!output.initial.empty() && output.initial != kZeros &&
        scope_.values[output.initial] != Value(desc.shape)) {
      return InvalidArgument("output ", output.name, " is ", ToString(desc),
                             ", so it cannot start as ", output.initial, ", which is ",
                             ToString(scope_.values[output.initial]));
    }
    if (!binding_.inputs.empty() && binding_.inputs.front() &&
        binding_.inputs.front()->shape == desc.shape) {
      TensorDesc formatted = *binding_.inputs.front();
      formatted.dtype = desc.dtype;
      if (Validate(formatted).ok()) desc = formatted;
    }
    binding_.outputs.push_back(desc);
  }
  return absl::OkStatus();
}

absl::Status Binder::FillArguments() {
  const absl::StatusOr<int64_t> blocks = AsInteger(scope_.values[kBlockDim]);
  const bool has_work = std::ranges::any_of(binding_.outputs, &TensorDesc::elements);
  if (!blocks.ok() || *blocks < (has_work ? 1 : 0) || *blocks > sim::kMostBlocks) {
    return InvalidArgument("block_dim is ", ToString(scope_.values[kBlockDim]), " for ", Given(),
                           ", but must be an integer from 1 to ", sim::kMostBlocks);
  }
  binding_.blocks = *blocks;
  for (const Spec::Field& field : spec_.scalars) {
    RETURN_IF_ERROR(Store(field, reinterpret_cast<std::byte*>(&binding_.scalars.emplace_back())));
  }
  return absl::OkStatus();
}

absl::Status Binder::Store(const Spec::Field& field, std::byte* place) {
  for (const Spec::Formula& formula : field.values) {
    ASSIGN_OR_RETURN(const Value value, Evaluate(formula));
    const auto* real = std::get_if<double>(&value);
    if (real == nullptr) RETURN_IF_ERROR(At(formula, AsInteger(value).status()));
    const Number number = real != nullptr ? Number(*real) : Number(std::get<int64_t>(value));
    RETURN_IF_ERROR(At(formula, StoreNumber(number, field.dtype, place)));
    place += SizeOf(field.dtype);
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> Binder::Evaluate(const Spec::Formula& formula) {
  absl::StatusOr<Value> value = formula.expression.evaluate(scope_);
  RETURN_IF_ERROR(At(formula, value.status()));
  absl::StrAppend(&binding_.text, formula.place, " = ", ToString(*value), "\n");
  return value;
}

absl::StatusOr<int64_t> Binder::Count(const std::optional<Spec::Formula>& formula, int64_t most) {
  if (!formula) return 0;
  ASSIGN_OR_RETURN(const Value value, Evaluate(*formula));
  absl::StatusOr<int64_t> count = AsInteger(value);
  if (count.ok() && *count >= 0 && *count <= most) return count;
  return At(*formula, InvalidArgument(ToString(value), " is not an integer from 0 to ", most));
}

absl::Status Binder::At(const Spec::Formula& formula, const absl::Status& status) const {
  if (status.ok()) return status;
  return InvalidArgument(formula.place, ", ", Quote(formula.expression.text), ", fails for ",
                         Given(), ": ", status.message());
}

std::string Binder::Given() const {
  std::vector<std::string> inputs;
  inputs.reserve(binding_.inputs.size());
  for (const std::optional<TensorDesc>& desc : binding_.inputs) {
    inputs.push_back(
        absl::StrCat(spec_.inputs[inputs.size()].name, " = ", desc ? ToString(*desc) : "none"));
  }
  return inputs.empty() ? "no inputs" : absl::StrJoin(inputs, ", ");
}

}  // namespace

absl::StatusOr<Binding> Binding::Create(const Spec& spec, const PlanRequest& request,
                                        const Tiler& tile) {
  absl::StatusOr<Binding> binding = Binder(spec, request).Bind(tile);
  if (!binding.ok()) return WithContext(spec.name, binding.status());
  return binding;
}

}  // namespace opkiln::plugin
