#include "cli/common/tensors/inputs.h"

#include <algorithm>
#include <filesystem>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "cli/common/flags/command.h"
#include "cli/common/tensors/description.h"
#include "cli/common/tensors/literal.h"
#include "cli/common/tensors/literal_dtypes.h"
#include "cli/common/tensors/npy.h"
#include "cli/common/tensors/random.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli {
namespace {

const ArgumentInfo* InfoAt(const OperatorInfo& op, size_t position) {
  if (position < op.inputs.size()) return &op.inputs[position];
  return !op.inputs.empty() && op.inputs.back().variadic ? &op.inputs.back() : nullptr;
}

bool IsLiteral(absl::string_view text) { return absl::StartsWith(text, "[") || KindOf(text); }

// A path such as "x[0].npy" or "12:00.npy" is a file, but "flaot16[4]" is a mistyped description.
bool IsFile(const std::string& operand) {
  const absl::string_view text = absl::StripAsciiWhitespace(operand);
  if (KindOf(text) || absl::EqualsIgnoreCase(text, "none")) return false;
  std::error_code ignored;
  if (absl::EndsWithIgnoreCase(text, ".npy") || std::filesystem::exists(operand, ignored)) {
    return true;
  }
  const size_t mark = text.find_first_of("/[]:,");
  return !text.empty() && (mark == absl::string_view::npos || text[mark] == '/');
}

absl::StatusOr<Tensor> FromDescription(absl::string_view text, const ArgumentInfo* info,
                                       Descriptions descriptions, uint32_t seed) {
  ASSIGN_OR_RETURN(const TensorDesc desc, ParseDesc(text));
  if (desc.elements() == 0) return Tensor{.desc = desc};
  if (descriptions == Descriptions::kRefuse || (info != nullptr && info->decides_shape)) {
    return InvalidArgument(ToString(desc), " is only a shape, and values are needed; write ",
                           Name(desc.dtype), ":", ToString(desc.shape), " if these are the values");
  }
  if (descriptions == Descriptions::kLeaveEmpty) return Tensor{.desc = desc};
  return RandomTensor(desc, seed);
}

absl::Status ParseText(absl::string_view text, Descriptions descriptions, uint32_t seed,
                       PendingInput& input) {
  if (absl::EqualsIgnoreCase(text, "none")) return absl::OkStatus();
  if (text.empty()) return InvalidArgument("it is empty; write none to omit an input");
  const size_t mark = text.find_first_of("[:");
  if (IsLiteral(text)) {
    ASSIGN_OR_RETURN(input.literal, ParseLiteral(text));
  } else if (mark == absl::string_view::npos) {
    return InvalidArgument(Quote(text),
                           " is no list and no file; write a list in quotes, as '[1, 2]'");
  } else if (text[mark] == ':') {
    ASSIGN_OR_RETURN(const DType dtype, ParseDType(text.substr(0, mark)));
    ASSIGN_OR_RETURN(const Literal literal, ParseLiteral(text.substr(mark + 1)));
    ASSIGN_OR_RETURN(input.tensor, ToTensor(literal, dtype));
  } else {
    ASSIGN_OR_RETURN(input.tensor, FromDescription(text, input.info, descriptions, seed));
  }
  return absl::OkStatus();
}

absl::Status Within(absl::string_view title, const absl::Status& status) {
  if (status.ok()) return status;
  const absl::Status located = WithContext(title, status);
  return absl::IsInvalidArgument(status) ? AsUsageError(located) : located;
}

SuffixedOperand SplitOperand(const std::string& operand) {
  std::error_code ignored;
  return std::filesystem::exists(operand, ignored) ? SuffixedOperand{operand}
                                                   : SplitSuffix(operand);
}

absl::Status Finish(PendingInput& input, DType dtype, absl::string_view suffix) {
  if (input.literal) {
    ASSIGN_OR_RETURN(input.tensor, ToTensor(*input.literal, dtype));
  }
  if (suffix.empty()) return absl::OkStatus();
  if (!input.tensor) return InvalidArgument("an omitted input has no format");
  ASSIGN_OR_RETURN(input.tensor->desc, WithSuffix(input.tensor->desc, suffix));
  return absl::OkStatus();
}

// Gives `desc` the format if it has as many axes as the format names, and returns whether it did.
bool TryApplyFormat(Format format, TensorDesc& desc) {
  if (!Validate({desc.dtype, desc.shape, format}).ok()) return false;
  desc.format = format;
  return true;
}

// Splits "(a.npy, [1,2])" at the commas outside of brackets. Any other operand gives nothing.
std::optional<std::vector<std::string>> ItemsOfSequence(const std::string& operand) {
  absl::string_view text = absl::StripAsciiWhitespace(operand);
  std::error_code ignored;
  if (!absl::ConsumePrefix(&text, "(") || !absl::ConsumeSuffix(&text, ")") ||
      std::filesystem::exists(operand, ignored)) {
    return std::nullopt;
  }
  std::vector<std::string> items(absl::StripAsciiWhitespace(text).empty() ? 0 : 1);
  int depth = 0;
  for (const char letter : absl::StripAsciiWhitespace(text)) {
    depth += int{letter == '['} - int{letter == ']'};
    if (letter == ',' && depth == 0) {
      items.emplace_back();
    } else if (letter != ' ' || !items.back().empty()) {
      items.back() += letter;
    }
  }
  return items;
}

using InputTitle = absl::FunctionRef<std::string(size_t)>;

absl::StatusOr<std::vector<std::optional<Tensor>>> Read(absl::Span<const std::string> operands,
                                                        const OperatorInfo& op,
                                                        const InputOptions& options,
                                                        InputTitle title, uint32_t first_seed);

absl::StatusOr<Tensor> ReadSequence(const std::string& title, const std::vector<std::string>& items,
                                    const ArgumentInfo* info, const InputOptions& options,
                                    uint32_t first_seed) {
  const auto item_title = [&](size_t i) { return absl::StrCat(title, ", tensor ", i); };
  for (size_t i = 0; i < items.size(); ++i) {
    if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(items[i]), "none") ||
        ItemsOfSequence(items[i])) {
      return Within(item_title(i), InvalidArgument("a sequence holds only tensors"));
    }
  }
  // The tensors share one dtype, as an operator's operands do.
  OperatorInfo alike;
  if (info != nullptr) alike.inputs.push_back({.dtypes = info->dtypes, .variadic = true});
  ASSIGN_OR_RETURN(
      auto read, Read(items, alike, {options.dtype, options.descriptions}, item_title, first_seed));
  std::vector<Tensor> tensors;
  tensors.reserve(read.size());
  for (std::optional<Tensor>& tensor : read) tensors.push_back(*std::move(tensor));
  return Tensor::Sequence(std::move(tensors));
}

// Operand i draws its random values with the seed `first_seed` + i.
absl::StatusOr<std::vector<std::optional<Tensor>>> Read(absl::Span<const std::string> operands,
                                                        const OperatorInfo& op,
                                                        const InputOptions& options,
                                                        InputTitle title, uint32_t first_seed) {
  std::vector<PendingInput> inputs(operands.size());
  std::vector<absl::string_view> suffixes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto items = ItemsOfSequence(operands[i]);
    const auto [body, suffix] = items ? SuffixedOperand{} : SplitOperand(operands[i]);
    suffixes.push_back(suffix);
    inputs[i].info = InfoAt(op, i);
    if (items) {
      ASSIGN_OR_RETURN(inputs[i].tensor,
                       ReadSequence(title(i), *items, inputs[i].info, options, first_seed + i));
    } else if (const std::string path(body); IsFile(path)) {
      ASSIGN_OR_RETURN(inputs[i].tensor, ReadNpy(path));
    } else {
      const absl::string_view text = absl::StripAsciiWhitespace(body);
      RETURN_IF_ERROR(
          Within(title(i), ParseText(text, options.descriptions, first_seed + i, inputs[i])));
    }
  }
  const std::vector<DType> dtypes = ChooseLiteralDTypes(inputs, options.dtype);
  std::vector<std::optional<Tensor>> tensors;
  bool format_is_used = options.format == Format::kNd;
  for (size_t i = 0; i < inputs.size(); ++i) {
    RETURN_IF_ERROR(Within(title(i), Finish(inputs[i], dtypes[i], suffixes[i])));
    std::optional<Tensor>& tensor = tensors.emplace_back(std::move(inputs[i].tensor));
    if (tensor && suffixes[i].empty())
      format_is_used |= TryApplyFormat(options.format, tensor->desc);
  }
  if (format_is_used) return tensors;
  return AsUsageError(InvalidArgument("--format: no input without a format of its own has the ",
                                      Name(options.format).size(), " axes of ",
                                      Name(options.format)));
}

}  // namespace

absl::StatusOr<std::vector<std::optional<Tensor>>> ReadInputs(
    absl::Span<const std::string> operands, const OperatorInfo& op, const InputOptions& options) {
  return Read(operands, op, options, [](size_t i) { return absl::StrCat("input ", i); }, 0);
}

absl::StatusOr<Tensor> ReadTensor(absl::string_view title, const std::string& operand,
                                  const InputOptions& options) {
  constexpr uint32_t kSeedOfNoInput = 1000;
  const auto same_title = [&](size_t) { return std::string(title); };
  ASSIGN_OR_RETURN(const auto tensors, Read({operand}, {}, options, same_title, kSeedOfNoInput));
  if (tensors[0] && tensors[0]->kind == Tensor::Kind::kTensor) return *tensors[0];
  return Within(title, InvalidArgument("it cannot be ", tensors[0] ? "a sequence" : "omitted"));
}

}  // namespace opkiln::cli
