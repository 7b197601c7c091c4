#include "service/plugin/spec_checks.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/tensor/status.h"

namespace opkiln::plugin {
namespace {

constexpr size_t kMostSteps = 256;

struct Names {
  std::set<std::string> tensors;
  std::set<std::string> values;
};

std::vector<Spec::Tensor*> TensorsOf(Spec& spec) {
  std::vector<Spec::Tensor*> tensors;
  for (auto* list : {&spec.inputs, &spec.outputs}) {
    for (Spec::Tensor& tensor : *list) tensors.push_back(&tensor);
  }
  return tensors;
}

// Such an output starts as its input, and by default has its dtypes.
absl::Status TieInPlaceOutputs(Spec& spec) {
  for (Spec::Tensor& output : spec.outputs) {
    if (output.in_place.empty()) continue;
    const auto input = std::ranges::find(spec.inputs, output.in_place, &Spec::Tensor::name);
    if (input == spec.inputs.end() || !output.initial.empty() ||
        std::ranges::count(spec.outputs, output.in_place, &Spec::Tensor::in_place) > 1) {
      return InvalidArgument(output.name,
                             " is in place, so it must name an input that no other output"
                             " names, and have no initial value");
    }
    if (output.dtypes.empty()) output.dtypes = input->dtypes;
    output.initial = input->name;
  }
  return absl::OkStatus();
}

// Leaves only the pointers in `arguments`, and puts the scalars in its order if it names them.
absl::Status SortArguments(Spec& spec) {
  std::vector<std::string> known{kWorkspace, kTiling, kNull};
  for (const Spec::Tensor* tensor : TensorsOf(spec)) known.push_back(tensor->name);
  std::vector<std::string> pointers;
  std::vector<Spec::Field> scalars;
  for (const std::string& name : spec.arguments) {
    if (std::ranges::count(known, name) > 0) {
      pointers.push_back(name);
    } else if (const auto scalar = std::ranges::find(spec.scalars, name, &Spec::Field::name);
               scalar != spec.scalars.end()) {
      scalars.push_back(*scalar);
    } else {
      return InvalidArgument("arguments: ", Quote(name), " is none of ", absl::StrJoin(known, ", "),
                             ", and no scalar's name");
    }
  }
  if (!scalars.empty() && scalars.size() != spec.scalars.size()) {
    return InvalidArgument("arguments: name each of the ", spec.scalars.size(),
                           " scalars once, or none");
  }
  if (!scalars.empty()) spec.scalars = std::move(scalars);
  spec.arguments = std::move(pointers);
  return absl::OkStatus();
}

absl::Status MatchDTypes(Spec& spec) {
  size_t variants = 1;
  for (const Spec::Tensor* tensor : TensorsOf(spec))
    variants = std::max(variants, tensor->dtypes.size());
  for (Spec::Tensor* tensor : TensorsOf(spec)) {
    std::vector<DType>& dtypes = tensor->dtypes;
    if (dtypes.size() == 1) dtypes.resize(variants, DType{dtypes.front()});
    if (dtypes.size() != variants) {
      return InvalidArgument(tensor->name, " lists ", dtypes.size(), " dtypes, and another tensor ",
                             variants, "; lists go together item by item");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckInitials(const Spec& spec) {
  for (const Spec::Tensor& output : spec.outputs) {
    if (output.initial.empty() || output.initial == kZeros) continue;
    const auto input = std::ranges::find(spec.inputs, output.initial, &Spec::Tensor::name);
    if (input == spec.inputs.end() || input->is_optional || input->dtypes != output.dtypes) {
      return InvalidArgument("the initial value of ", output.name, " must be ", kZeros,
                             " or a required input of its dtype, not ", output.initial);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Names> NamesOf(Spec& spec) {
  Names names;
  absl::Status status;
  const auto add = [&](std::set<std::string>& kind, const std::string& name) {
    if (names.tensors.contains(name) || names.values.contains(name)) {
      status.Update(InvalidArgument("the name ", name, " has two meanings"));
    }
    kind.insert(name);
  };
  for (const auto& [name, value] : ValuesOf(DefaultSoc())) add(names.values, name);
  for (const Spec::Attribute& attribute : spec.attributes) {
    if (attribute.has_value()) add(names.values, attribute.name);
  }
  for (const Spec::Tensor& input : spec.inputs) add(names.tensors, input.name);
  for (const Spec::Step& step : spec.steps) {
    const bool is_output = std::ranges::count(spec.outputs, step.name, &Spec::Tensor::name) > 0;
    if (!step.name.empty()) add(is_output ? names.tensors : names.values, step.name);
  }
  RETURN_IF_ERROR(status);
  return names;
}

absl::Status CheckNames(const Spec::Formula& formula, const Names& names) {
  for (const std::string& name : formula.expression.tensors) {
    if (names.tensors.contains(name)) continue;
    return InvalidArgument(formula.place, ": there is no tensor ", Quote(name),
                           "; the tensors are ", absl::StrJoin(names.tensors, ", "));
  }
  for (const std::string& name : formula.expression.values) {
    if (names.values.contains(name)) continue;
    if (names.tensors.contains(name)) {
      return InvalidArgument(formula.place, ": ", name, " is a tensor; write shape(", name,
                             ") or numel(", name, ")");
    }
    return InvalidArgument(formula.place, ": unknown name ", Quote(name), "; the names are ",
                           absl::StrJoin(names.values, ", "));
  }
  return absl::OkStatus();
}

absl::Status CheckAllNames(const Spec& spec, const Names& names) {
  for (const Spec::Step& step : spec.steps) RETURN_IF_ERROR(CheckNames(step.formula, names));
  for (const auto* fields : {&spec.scalars, &spec.tiling}) {
    for (const Spec::Field& field : *fields) {
      for (const Spec::Formula& value : field.values) RETURN_IF_ERROR(CheckNames(value, names));
    }
  }
  for (const auto* formula : {&spec.workspace, &spec.tiling_key}) {
    if (*formula) RETURN_IF_ERROR(CheckNames(**formula, names));
  }
  return absl::OkStatus();
}

absl::Status Order(std::vector<Spec::Step>& steps) {
  for (auto next = steps.begin(); next != steps.end(); ++next) {
    const auto is_ready = [&](const Spec::Step& step) {
      const Expression& uses = step.formula.expression;
      return std::none_of(next, steps.end(), [&](const Spec::Step& pending) {
        return uses.values.contains(pending.name) || uses.tensors.contains(pending.name);
      });
    };
    // A requirement's message says more than that of an expression which counts on it.
    auto ready = std::find_if(next, steps.end(), [&](const Spec::Step& step) {
      return step.name.empty() && is_ready(step);
    });
    if (ready == steps.end()) ready = std::find_if(next, steps.end(), is_ready);
    if (ready == steps.end()) {
      const auto append = [](std::string* out, const Spec::Step& step) {
        *out += step.formula.place;
      };
      return InvalidArgument("some of these depend on each other in a circle: ",
                             absl::StrJoin(next, steps.end(), ", ", append));
    }
    std::rotate(next, ready, ready + 1);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckAndOrder(Spec& spec) {
  if (std::max({TensorsOf(spec).size(), spec.scalars.size(), spec.attributes.size()}) >
      kMostArguments) {
    return InvalidArgument("a kernel takes at most ", kMostArguments,
                           " tensors, and as many scalars and attributes");
  }
  if (spec.steps.size() > kMostSteps) {
    return InvalidArgument("let and requires hold at most ", kMostSteps, " expressions");
  }
  if (!spec.tiling_struct.empty() && spec.tiling.empty()) {
    return InvalidArgument("tiling_struct needs the fields in tiling");
  }
  RETURN_IF_ERROR(TieInPlaceOutputs(spec));
  RETURN_IF_ERROR(SortArguments(spec));
  RETURN_IF_ERROR(MatchDTypes(spec));
  RETURN_IF_ERROR(CheckInitials(spec));
  ASSIGN_OR_RETURN(const Names names, NamesOf(spec));
  RETURN_IF_ERROR(CheckAllNames(spec, names));
  return Order(spec.steps);
}

}  // namespace opkiln::plugin
