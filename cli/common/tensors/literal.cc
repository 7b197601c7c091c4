#include "cli/common/tensors/literal.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "cli/common/tensors/npy.h"
#include "cli/common/tensors/scanner.h"

namespace opkiln::cli {
namespace {

std::string DescribeItem(const Shape& shape) {
  return shape.empty() ? "a number" : absl::StrCat("a list of shape ", ToString(shape));
}

absl::Status ReadElement(Scanner& in, Literal& literal) {
  const absl::string_view word = in.TakeUntil("[], \t\r\n");
  if (word.empty()) return in.Expected("a number or a list");
  const std::optional<ValueKind> kind = KindOf(word);
  if (!kind) return InvalidArgument(Quote(word), " is not a number");
  literal.kind = std::max(literal.kind, *kind);
  literal.elements.emplace_back(word);
  return absl::OkStatus();
}

// Reads an element or a list that lies within `depth` lists, and gives its shape.
absl::StatusOr<Shape> ReadItem(Scanner& in, int depth, Literal& literal) {
  Shape shape;
  if (!in.Take("[")) {
    RETURN_IF_ERROR(ReadElement(in, literal));
    return shape;
  }
  if (depth == kMaxRank) return InvalidArgument("lists nest past the highest rank, ", kMaxRank);
  int64_t count = 0;
  for (bool separated = true; !in.Take("]"); separated = in.Take(","), ++count) {
    if (!separated) return in.Expected("a comma or ]");
    ASSIGN_OR_RETURN(Shape item, ReadItem(in, depth + 1, literal));
    if (count > 0 && item != shape) {
      return InvalidArgument("the list is ragged: along axis ", depth, ", item 0 is ",
                             DescribeItem(shape), " but item ", count, " is ", DescribeItem(item));
    }
    shape = std::move(item);
  }
  shape.insert(shape.begin(), count);
  return shape;
}

template <typename T>
absl::StatusOr<Attribute> ToAttribute(const Literal& literal, DType dtype) {
  ASSIGN_OR_RETURN(const Tensor tensor, ToTensor(literal, dtype));
  const absl::Span<const T> values = tensor.As<const T>();
  if (literal.shape.empty()) return Attribute(values.front());
  return Attribute(std::vector<T>(values.begin(), values.end()));
}

absl::StatusOr<Attribute> ToAttribute(const absl::StatusOr<Tensor>& tensor) {
  RETURN_IF_ERROR(tensor.status());
  const absl::Span<const char> bytes = tensor->As<const char>();
  return Attribute(TensorValue{tensor->desc, std::string(bytes.begin(), bytes.end())});
}

}  // namespace

absl::StatusOr<Literal> ParseLiteral(absl::string_view text) {
  Scanner in(text);
  Literal literal;
  ASSIGN_OR_RETURN(literal.shape, ReadItem(in, 0, literal));
  if (!in.done()) return in.Expected("nothing more");
  return literal;
}

absl::StatusOr<Tensor> ToTensor(const Literal& literal, DType dtype) {
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate({dtype, literal.shape}));
  std::byte* element = tensor.data.data();
  for (const std::string& text : literal.elements) {
    RETURN_IF_ERROR(ParseElement(text, dtype, element));
    element += SizeOf(dtype);
  }
  return tensor;
}

absl::StatusOr<Attribute> ParseAttribute(absl::string_view text) {
  if (absl::EndsWithIgnoreCase(text, ".npy")) return ToAttribute(ReadNpy(std::string(text)));
  if (const size_t colon = text.find(':'); colon != absl::string_view::npos) {
    if (const absl::StatusOr<DType> dtype = ParseDType(text.substr(0, colon)); dtype.ok()) {
      ASSIGN_OR_RETURN(const Literal literal, ParseLiteral(text.substr(colon + 1)));
      return ToAttribute(ToTensor(literal, *dtype));
    }
  }
  const bool is_list = absl::StartsWith(absl::StripLeadingAsciiWhitespace(text), "[");
  const bool is_bare_list = !is_list && absl::StrContains(text, ',');
  const absl::StatusOr<Literal> literal =
      is_bare_list ? ParseLiteral(absl::StrCat("[", text, "]")) : ParseLiteral(text);
  if (!literal.ok()) {
    if (is_list) return literal.status();
    return Attribute(std::string(text));
  }
  if (literal->shape.size() > 1) {
    return ToAttribute(
        ToTensor(*literal, literal->kind == ValueKind::kReal ? DType::kFloat32 : DType::kInt64));
  }
  return literal->kind == ValueKind::kReal ? ToAttribute<double>(*literal, DType::kFloat64)
                                           : ToAttribute<int64_t>(*literal, DType::kInt64);
}

}  // namespace opkiln::cli
