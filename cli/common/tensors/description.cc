#include "cli/common/tensors/description.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "cli/common/tensors/literal.h"
#include "cli/common/tensors/scanner.h"
#include "kernels/tensor/layout.h"

namespace opkiln::cli {
namespace {

bool StartsWithFormat(absl::string_view text) {
  const absl::string_view name = text.substr(0, text.find(':'));
  return !name.empty() && ParseFormat(name).ok();
}

}  // namespace

absl::StatusOr<Shape> ParseShape(absl::string_view text) {
  ASSIGN_OR_RETURN(const Literal list, ParseLiteral(text));
  if (list.shape.size() != 1) return InvalidArgument("a shape is one list, such as [4,3]");
  ASSIGN_OR_RETURN(const Tensor sizes, ToTensor(list, DType::kInt64));
  return Shape(sizes.As<int64_t>().begin(), sizes.As<int64_t>().end());
}

SuffixedOperand SplitSuffix(absl::string_view operand) {
  if (absl::EndsWithIgnoreCase(operand, ".npy")) return {operand};
  for (size_t at = operand.find(':'); at != absl::string_view::npos;
       at = operand.find(':', at + 1)) {
    const absl::string_view body = absl::StripTrailingAsciiWhitespace(operand.substr(0, at));
    // After "]" or ".npy" a colon must start a suffix, so a mistyped format is reported as such.
    const bool is_whole = absl::EndsWith(body, "]") || absl::EndsWithIgnoreCase(body, ".npy");
    if (is_whole || StartsWithFormat(operand.substr(at + 1))) return {body, operand.substr(at)};
  }
  return {operand};
}

absl::StatusOr<TensorDesc> WithSuffix(TensorDesc desc, absl::string_view suffix) {
  Scanner in(suffix);
  if (in.Take(":")) {
    const absl::string_view name = in.TakeUntil(":[ ");
    if (name.empty()) return in.Expected("a format");
    ASSIGN_OR_RETURN(desc.format, ParseFormat(name));
  }
  if (in.Take(":")) {
    ASSIGN_OR_RETURN(desc.ori_format, ParseFormat(in.TakeUntil("[")));
    if (!in.done()) {
      ASSIGN_OR_RETURN(desc.ori_shape, ParseShape(in.TakeUntil("")));
    }
  }
  if (!in.done()) return in.Expected("a colon");
  if (IsBlocked(desc.format) && desc.ori_shape.empty()) {
    return InvalidArgument("format ", Name(desc.format), " needs the format and the shape before ",
                           "blocking, as in :NC1HWC0:NHWC[1,4,5,3] or :FRACTAL_NZ:ND[20,30]");
  }
  RETURN_IF_ERROR(Validate(desc));
  return IsBlocked(desc.format) ? desc : Original(desc);
}

std::string SuffixOf(const TensorDesc& desc) {
  return std::string(SplitSuffix(ToString(desc)).suffix);
}

absl::StatusOr<TensorDesc> ParseDesc(absl::string_view text) {
  const auto [body, suffix] = SplitSuffix(text);
  const size_t bracket = std::min(body.find('['), body.size());
  ASSIGN_OR_RETURN(const DType dtype, ParseDType(body.substr(0, bracket)));
  ASSIGN_OR_RETURN(const Shape shape, ParseShape(body.substr(bracket)));
  return WithSuffix({dtype, shape}, suffix);
}

}  // namespace opkiln::cli
