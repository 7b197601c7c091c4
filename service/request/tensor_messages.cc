#include "service/request/tensor_messages.h"

#include <cmath>

#include "absl/strings/match.h"
#include "kernels/tensor/status.h"
#include "proto/convert.h"
#include "service/request/checks.h"

namespace opkiln {
namespace {

template <typename Values>
absl::StatusOr<Buffer> DecodeValues(const TensorDesc& desc, const Values& values) {
  return PackNumbers(desc, values.size(), [&](int i) { return values[i]; });
}

absl::Status CheckExact(const TensorDesc& desc, const v1::Tensor& tensor) {
  if (IsFloat(desc.dtype) || desc.dtype == DType::kBool) return absl::OkStatus();
  for (double value : tensor.values()) {
    if (std::abs(value) < 0x1p53) continue;
    return InvalidArgument("`values` may have rounded ", ToString(Number(value)),
                           "; send it in `int_values` or `uint_values`");
  }
  return absl::OkStatus();
}

absl::StatusOr<Attribute> DecodeTensorAttribute(v1::Tensor& tensor) {
  if (!tensor.handle().empty()) return InvalidArgument("it needs its contents, not a handle");
  CallSpec::Input input;
  RETURN_IF_ERROR(DecodeInput(tensor, input));
  if (!input.desc) return InvalidArgument("it has no dtype");
  RETURN_IF_ERROR(CheckTensorAttribute(*input.desc));
  if (!input.contents) {
    ASSIGN_OR_RETURN(input.contents, TakeBytes(*input.desc, ""));
  }
  const auto* bytes = reinterpret_cast<const char*>(input.contents->data());
  return Attribute(TensorValue{*input.desc, std::string(bytes, bytes + input.contents->size())});
}

absl::StatusOr<Attribute> DecodeAttribute(v1::Attribute& message) {
  const int forms = int{message.scalar_case() != v1::Attribute::SCALAR_NOT_SET} +
                    int{!message.ints().empty()} + int{!message.floats().empty()} +
                    int{message.has_t()};
  if (forms > 1) return InvalidArgument("set only one of i, f, s, ints, floats and t");
  if (message.has_i()) return Attribute(message.i());
  if (message.has_f()) return Attribute(message.f());
  if (message.has_s()) return Attribute(message.s());
  if (message.has_t()) return DecodeTensorAttribute(*message.mutable_t());
  if (!message.floats().empty()) {
    return Attribute(std::vector<double>(message.floats().begin(), message.floats().end()));
  }
  return Attribute(std::vector<int64_t>(message.ints().begin(), message.ints().end()));
}

}  // namespace

int CountTypedForms(const v1::Tensor& tensor) {
  return int{!tensor.values().empty()} + int{!tensor.int_values().empty()} +
         int{!tensor.uint_values().empty()};
}

absl::Status DecodeInput(v1::Tensor& tensor, CallSpec::Input& input) {
  const int forms = CountTypedForms(tensor) + int{!tensor.data().empty()};
  if (forms + int{!tensor.handle().empty()} > 1) {
    return InvalidArgument("set only one of data, values, int_values, uint_values and handle");
  }
  if (tensor.has_shared()) return InvalidArgument("only a call in shared memory can have a place");
  if (tensor.has_sequence_length()) {
    if (forms > 0 || !tensor.dtype().empty() || !tensor.handle().empty() ||
        !tensor.shape().empty()) {
      return InvalidArgument("sequence_length may have no other field beside it");
    }
    input.sequence_length = tensor.sequence_length();
  }
  input.handle = tensor.handle();
  if (tensor.dtype().empty()) {
    return forms == 0 && tensor.shape().empty() && tensor.format().empty()
               ? absl::OkStatus()
               : InvalidArgument("it has no dtype");
  }
  if (absl::EqualsIgnoreCase(tensor.dtype(), "auto")) {
    return InvalidArgument("dtype auto is only for an input of values, int_values or uint_values");
  }
  ASSIGN_OR_RETURN(const TensorDesc desc, wire::DecodeDesc(tensor));
  input.desc = desc;
  if (!tensor.data().empty()) {
    ASSIGN_OR_RETURN(input.contents, TakeBytes(desc, std::move(*tensor.mutable_data())));
  } else if (!tensor.values().empty()) {
    ASSIGN_OR_RETURN(input.contents, DecodeValues(desc, tensor.values()));
    RETURN_IF_ERROR(CheckExact(desc, tensor));
  } else if (!tensor.int_values().empty()) {
    ASSIGN_OR_RETURN(input.contents, DecodeValues(desc, tensor.int_values()));
  } else if (!tensor.uint_values().empty()) {
    ASSIGN_OR_RETURN(input.contents, DecodeValues(desc, tensor.uint_values()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Attributes> DecodeAttributes(
    google::protobuf::Map<std::string, v1::Attribute>& messages) {
  Attributes attributes;
  for (auto& [name, message] : messages) {
    absl::StatusOr<Attribute> attribute = DecodeAttribute(message);
    if (!attribute.ok()) return WithContext("attribute " + Quote(name), attribute.status());
    attributes.emplace(name, *std::move(attribute));
  }
  return attributes;
}

absl::StatusOr<std::optional<DType>> DecodeDType(absl::string_view field, const std::string& name) {
  if (name.empty()) return std::nullopt;
  const absl::StatusOr<DType> dtype = ParseDType(name);
  if (!dtype.ok()) return WithContext(field, dtype.status());
  return *dtype;
}

}  // namespace opkiln
