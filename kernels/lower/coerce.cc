#include "kernels/lower/coerce.h"

#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"

namespace opkiln {
namespace {

using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;

absl::StatusOr<Attribute> AsList(const TensorValue& tensor) {
  const TensorDesc& desc = tensor.desc;
  if (desc.shape.size() > 1 || desc.elements() > kLongestList) {
    return InvalidArgument("got ", ToString(desc), ", but it must be a list of at most ",
                           kLongestList);
  }
  Ints ints;
  Floats floats;
  for (size_t at = 0; at < tensor.bytes.size(); at += SizeOf(desc.dtype)) {
    const Number number =
        LoadNumber(desc.dtype, reinterpret_cast<const std::byte*>(&tensor.bytes[at]));
    if (IsFloat(desc.dtype)) {
      floats.push_back(ToDouble(number));
    } else {
      RETURN_IF_ERROR(
          StoreNumber(number, DType::kInt64, reinterpret_cast<std::byte*>(&ints.emplace_back())));
    }
  }
  return floats.empty() ? Attribute(ints) : Attribute(floats);
}

// Numbers become Ints or Floats. Text stays.
absl::StatusOr<Attribute> AsList(const Attribute& given) {
  if (const auto* tensor = std::get_if<TensorValue>(&given)) return AsList(*tensor);
  if (const auto* integer = std::get_if<int64_t>(&given)) return Attribute(Ints{*integer});
  if (const auto* real = std::get_if<double>(&given)) return Attribute(Floats{*real});
  return given;
}

std::optional<Attribute> AsNumbers(const Attribute& list, AttributeType type) {
  const auto* ints = std::get_if<Ints>(&list);
  Floats floats = ints ? Floats(ints->begin(), ints->end()) : *std::get_if<Floats>(&list);
  if (type == AttributeType::kFloatList) return floats;
  if (type == AttributeType::kIntList) return ints ? std::optional(list) : std::nullopt;
  if (floats.size() != 1 || type == AttributeType::kString) return std::nullopt;
  if (type == AttributeType::kFloat || (type == AttributeType::kNumber && !ints)) return floats[0];
  if (!ints || (type == AttributeType::kBool && floats[0] != 0 && floats[0] != 1))
    return std::nullopt;
  return ints->front();
}

// Plain numbers are int64 or float32, as in ONNX.
absl::StatusOr<Attribute> AsTensor(const Attribute& given) {
  if (const auto* tensor = std::get_if<TensorValue>(&given)) {
    if (tensor->desc.format == Format::kNd) return given;
    return InvalidArgument("got ", ToString(tensor->desc), ", but its format must be ND");
  }
  const Attribute list = *AsList(given);
  const auto* ints = std::get_if<Ints>(&list);
  TensorValue tensor = ints ? Int64List(*ints) : Float32List(*std::get_if<Floats>(&list));
  if (list.index() != given.index()) tensor.desc.shape = {};
  return Attribute(std::move(tensor));
}

absl::StatusOr<Attribute> AsDType(const Attribute& given) {
  const auto* name = std::get_if<std::string>(&given);
  ASSIGN_OR_RETURN(const DType dtype,
                   name ? ParseDType(*name) : DTypeFromOnnx(*std::get_if<int64_t>(&given)));
  return Attribute(std::string(Name(dtype)));
}

absl::StatusOr<Attribute> AsChoice(const std::string& text, const AttributeDef& def) {
  if (def.choices.empty()) return Attribute(text);
  for (absl::string_view choice : def.choices) {
    if (absl::EqualsIgnoreCase(choice, text)) return Attribute(std::string(choice));
  }
  return InvalidArgument("got ", Quote(text), ", but it must be one of ",
                         absl::StrJoin(def.choices, ", "));
}

}  // namespace

absl::StatusOr<Attribute> Coerce(const Attribute& given, const AttributeDef& def) {
  if (const auto* text = std::get_if<std::string>(&given)) {
    if (def.type == AttributeType::kDType) return AsDType(given);
    if (def.type == AttributeType::kString) return AsChoice(*text, def);
  } else if (def.type == AttributeType::kTensor) {
    return AsTensor(given);
  } else {
    ASSIGN_OR_RETURN(const Attribute list, AsList(given));
    if (const std::optional<Attribute> numbers = AsNumbers(list, def.type)) {
      return def.type == AttributeType::kDType ? AsDType(*numbers) : *numbers;
    }
  }
  return InvalidArgument("got ", ToString(given).substr(0, 200), ", but its type is ",
                         Name(def.type), def.type == AttributeType::kBool ? ": 0 or 1" : "");
}

}  // namespace opkiln
