#include "cli/load/workload/mix.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/common/tensors/description.h"
#include "cli/common/tensors/inputs.h"
#include "cli/common/tensors/random.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/layout.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::load {
namespace {

using ChangingAxes = std::vector<Entry::ChangingAxis>;

bool IsDescription(absl::string_view operand) {
  const absl::string_view text = absl::StripAsciiWhitespace(SplitSuffix(operand).body);
  return text.find('[') != 0 && absl::StrContains(text, '[') && absl::EndsWith(text, "]") &&
         !absl::StrContains(text, ':');
}

// Turns "...[8,n]" into "...[8,4096]", and notes which axes change.
absl::StatusOr<std::string> ResolveSizes(const EntrySpec& spec, size_t input,
                                         absl::string_view text, ChangingAxes& axes) {
  const size_t bracket = text.find('[');
  if (bracket == absl::string_view::npos || !absl::ConsumeSuffix(&text, "]"))
    return std::string(text);
  axes.clear();
  std::vector<std::string> shape = absl::StrSplit(text.substr(bracket + 1), ',');
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    absl::StripAsciiWhitespace(&shape[axis]);
    if (!absl::ascii_isalpha(shape[axis][0]) || spec.sizes.empty()) continue;
    const auto size = spec.sizes.find(shape[axis]);
    if (size == spec.sizes.end()) {
      return InvalidArgument("input ", input, ": ", Quote(shape[axis]), R"( is not in "sizes")");
    }
    axes.push_back({input, axis, static_cast<size_t>(std::distance(spec.sizes.begin(), size))});
    shape[axis] = absl::StrCat(size->second.largest());
  }
  return absl::StrCat(text.substr(0, bracket), "[", absl::StrJoin(shape, ","), "]");
}

// Fills in a description's "dtype" and its named sizes. Those of a blocked one change in its
// original shape, which comes last.
absl::StatusOr<std::string> Resolve(const EntrySpec& spec, size_t input, std::optional<DType> dtype,
                                    ChangingAxes& axes) {
  if (!IsDescription(spec.inputs[input])) return spec.inputs[input];
  const auto [written, suffix] = SplitSuffix(absl::StripAsciiWhitespace(spec.inputs[input]));
  ChangingAxes own;
  ASSIGN_OR_RETURN(std::string body, ResolveSizes(spec, input, written, own));
  ASSIGN_OR_RETURN(const std::string original, ResolveSizes(spec, input, suffix, own));
  axes.insert(axes.end(), own.begin(), own.end());
  const size_t bracket = body.find('[');
  if (absl::StripAsciiWhitespace(body.substr(0, bracket)) == "dtype") {
    if (!dtype) return InvalidArgument("input ", input, " needs a dtype, and none is given");
    body.replace(0, bracket, std::string(Name(*dtype)));
  }
  return body + original;
}

// The sizes of the axes that an operator's indices run along, in turn. Empty if it has none.
Shape IndexedSizes(const Call& call) {
  const Shape data = Original(call.inputs[0]->desc).shape;
  const Shape indices = Original(call.inputs[1]->desc).shape;
  const auto attribute = [&](const char* name) -> int64_t {
    const auto found = call.attrs.find(name);
    const auto* value = found == call.attrs.end() ? nullptr : std::get_if<int64_t>(&found->second);
    return value != nullptr ? *value : 0;
  };
  int64_t first = 0;
  int64_t count = 0;
  if (call.op == "Gather" || call.op == "GatherElements" || call.op == "ScatterElements") {
    first = attribute("axis") < 0 ? attribute("axis") + std::ssize(data) : attribute("axis");
    count = 1;
  } else if ((call.op == "GatherND" || call.op == "ScatterND") && !indices.empty()) {
    first = attribute("batch_dims");
    count = indices.back();
  }
  if (first < 0 || first > std::ssize(data) - count) return {};
  return {data.begin() + first, data.begin() + first + count};
}

// Random indices must be in range, even when every size is at its least.
absl::Status DrawIndices(const EntrySpec& spec, Entry& entry) {
  auto& inputs = entry.largest.inputs;
  if (inputs.size() < 2 || !inputs[0] || !IsDescription(spec.inputs[1]) || !inputs[1]) {
    return absl::OkStatus();
  }
  Sizes least;
  for (const SizeChoices& size : entry.sizes) least.push_back(size.at(0));
  const Shape bounds = IndexedSizes(entry.CallWith(least));
  if (bounds.empty() || IsFloat(inputs[1]->desc.dtype)) return absl::OkStatus();
  ASSIGN_OR_RETURN(inputs[1], RandomIndices(inputs[1]->desc, bounds, /*seed=*/1));
  return absl::OkStatus();
}

Entry EntryWithoutInputs(const EntrySpec& spec, std::optional<DType> dtype) {
  Entry entry{.name = spec.name.empty() ? spec.call.op : spec.name,
              .share = spec.weight,
              .max_p99 = spec.max_p99,
              .largest = spec.call};
  if (spec.dtypes.size() > 1) absl::StrAppend(&entry.name, " ", Name(*dtype));
  return entry;
}

// `hint` ends the error for a size that no axis has.
absl::Status AddSizes(const EntrySpec& spec, absl::string_view hint, Entry& entry) {
  for (const auto& [name, choices] : spec.sizes) {
    if (std::ranges::count(entry.changing_axes, entry.sizes.size(), &Entry::ChangingAxis::size) ==
        0) {
      return InvalidArgument("no input uses the size ", Quote(name), hint);
    }
    entry.sizes.push_back(choices);
  }
  return absl::OkStatus();
}

// Ones are valid as tokens, masks, positions and lengths alike.
absl::StatusOr<Tensor> MadeUpTensor(const TensorDesc& desc, uint32_t seed) {
  if (IsFloat(desc.dtype)) return RandomTensor(desc, seed);
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(desc));
  FillWithOnes(desc.dtype, absl::MakeSpan(tensor.data.data(), tensor.data.size()));
  return tensor;
}

// A free axis is 1, unless the spec has a size of its name.
absl::StatusOr<Entry> MakeDeclaredEntry(const EntrySpec& spec,
                                        const std::vector<GraphInput>& declared,
                                        std::optional<DType> dtype) {
  Entry entry = EntryWithoutInputs(spec, dtype);
  std::set<std::string> axes;
  for (size_t i = 0; i < declared.size(); ++i) {
    const GraphInput& input = declared[i];
    if (!input.shape || input.sequence) {
      return InvalidArgument("the model does not declare a tensor's shape for ", Quote(input.name),
                             ", so give its inputs, such as 'float32[8,16]'");
    }
    TensorDesc desc{input.dtype.value_or(dtype.value_or(DType::kFloat32)), input.shape->sizes};
    for (size_t axis = 0; axis < desc.shape.size(); ++axis) {
      if (desc.shape[axis] != kAnySize) continue;
      std::string name = axis < input.shape->names.size() ? input.shape->names[axis] : "";
      if (name.empty()) name = absl::StrCat(input.name, ".", axis);
      const auto size = spec.sizes.find(*axes.insert(name).first);
      desc.shape[axis] = size != spec.sizes.end() ? size->second.largest() : 1;
      if (size == spec.sizes.end()) continue;
      entry.changing_axes.push_back(
          {i, axis, static_cast<size_t>(std::distance(spec.sizes.begin(), size))});
    }
    RETURN_IF_ERROR(Validate(desc));
    ASSIGN_OR_RETURN(entry.largest.inputs.emplace_back(), MadeUpTensor(desc, i + 1));
  }
  const std::string hint = axes.empty() ? "; the model has no free axis"
                                        : "; the free axes are " + absl::StrJoin(axes, ", ");
  RETURN_IF_ERROR(AddSizes(spec, hint, entry));
  // An image of one pixel must not pass for the model's usual load.
  std::erase_if(axes, [&](const std::string& axis) { return spec.sizes.contains(axis); });
  if (!axes.empty()) absl::StrAppend(&entry.name, " (", absl::StrJoin(axes, "=1, "), "=1)");
  return entry;
}

absl::StatusOr<Entry> MakeEntry(const EntrySpec& spec, const OperatorInfo& op,
                                std::optional<DType> dtype) {
  Entry entry = EntryWithoutInputs(spec, dtype);
  std::vector<std::string> operands(spec.inputs.size());
  for (size_t input = 0; input < operands.size(); ++input) {
    ASSIGN_OR_RETURN(operands[input], Resolve(spec, input, dtype, entry.changing_axes));
  }
  RETURN_IF_ERROR(AddSizes(spec, "", entry));
  ASSIGN_OR_RETURN(entry.largest.inputs,
                   ReadInputs(operands, op, {dtype, Descriptions::kFillRandomly}));
  for (const Entry::ChangingAxis& changing : entry.changing_axes) {
    if (changing.axis >= Original(entry.largest.inputs[changing.input]->desc).shape.size()) {
      return InvalidArgument("input ", changing.input, " is a file, whose sizes cannot change");
    }
  }
  RETURN_IF_ERROR(DrawIndices(spec, entry));
  return entry;
}

bool HaveSameDTypes(const Call& a, const Call& b) {
  return std::ranges::equal(a.inputs, b.inputs, [](const auto& x, const auto& y) {
    return !x || x->desc.dtype == y->desc.dtype;
  });
}

absl::StatusOr<Mix> Expand(const EntrySpec& spec, const FindOperator& find_operator) {
  ASSIGN_OR_RETURN(const Signature signature, find_operator(spec.call.op));
  const bool is_declared = spec.inputs.empty() && !signature.inputs.empty();
  std::vector<std::optional<DType>> dtypes(spec.dtypes.begin(), spec.dtypes.end());
  std::vector<std::string> socs = spec.socs;
  if (dtypes.empty()) dtypes.emplace_back();
  if (socs.empty()) socs.emplace_back();

  Mix entries;
  for (const std::optional<DType> dtype : dtypes) {
    ASSIGN_OR_RETURN(const Entry typed, is_declared
                                            ? MakeDeclaredEntry(spec, signature.inputs, dtype)
                                            : MakeEntry(spec, signature.op, dtype));
    if (dtype != dtypes.front() && HaveSameDTypes(typed.largest, entries.front().largest)) {
      return InvalidArgument(R"(no input takes its dtype from "dtype"; write one as dtype[8,16])");
    }
    for (const std::string& soc : socs) {
      Entry& entry = entries.emplace_back(typed);
      entry.largest.soc = soc;
      entry.share /= static_cast<double>(dtypes.size() * socs.size());
      if (socs.size() > 1) absl::StrAppend(&entry.name, " ", soc);
    }
  }
  return entries;
}

}  // namespace

Sizes Entry::DrawSizes(Random& random) const {
  Sizes drawn;
  for (const SizeChoices& size : sizes) {
    drawn.push_back(size.at(std::uniform_int_distribution<int64_t>(0, size.count() - 1)(random)));
  }
  return drawn;
}

Call Entry::CallWith(const Sizes& drawn) const {
  Call call = largest;
  for (const ChangingAxis& changing : changing_axes) {
    Tensor& input = *call.inputs[changing.input];
    TensorDesc original = Original(input.desc);
    original.shape[changing.axis] = drawn[changing.size];
    // It cannot fail, since the tensor only shrinks.
    input.desc = *InFormat(original, input.desc.format);
    input.data = input.data.Slice(0, input.desc.bytes());
  }
  return call;
}

absl::StatusOr<Mix> MakeMix(const std::vector<EntrySpec>& specs,
                            const FindOperator& find_operator) {
  Mix mix;
  double total_weight = 0;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].weight == 0) continue;
    const absl::StatusOr<Mix> entries = Expand(specs[i], find_operator);
    if (!entries.ok()) {
      const absl::Status& status = entries.status();
      return specs.size() == 1 ? status : WithContext(absl::StrCat("mix: item ", i), status);
    }
    mix.insert(mix.end(), entries->begin(), entries->end());
    total_weight += specs[i].weight;
  }
  if (mix.empty()) return InvalidArgument("every weight of the mix is 0");

  std::set<std::string> names;
  for (Entry& entry : mix) {
    entry.share /= total_weight;
    const std::string name = entry.name;
    for (int number = 2; !names.insert(entry.name).second; ++number) {
      entry.name = absl::StrCat(name, " #", number);
    }
  }
  return mix;
}

int64_t InputBytes(const Call& call) {
  int64_t bytes = 0;
  for (const std::optional<Tensor>& input : call.inputs) {
    if (!input) continue;
    bytes += input->data.size();
    for (const Tensor& item : input->items) bytes += item.data.size();
  }
  return bytes;
}

}  // namespace opkiln::cli::load
