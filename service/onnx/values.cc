#include "service/onnx/values.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "kernels/tensor/status.h"
#include "service/onnx/names.h"
#include "service/request/checks.h"

namespace opkiln::onnx {
namespace {

absl::StatusOr<ShapePattern> PatternOf(const TypeProto::Shape& shape) {
  RETURN_IF_ERROR(CheckLimit("it", shape.dim_size(), kMaxRank, "axes"));
  ShapePattern pattern{.is_hint = true};
  for (const TypeProto::Axis& axis : shape.dim()) {
    pattern.sizes.push_back(axis.has_dim_value() ? std::max(axis.dim_value(), kAnySize) : kAnySize);
    pattern.names.push_back(FitName(axis.dim_param()));
  }
  if (std::ranges::all_of(pattern.names, &std::string::empty)) pattern.names.clear();
  return pattern;
}

absl::StatusOr<Attribute> TextOf(std::string text) {
  if (!IsUtf8(text)) return InvalidArgument("it is not UTF-8");
  return Attribute(std::move(text));
}

}  // namespace

absl::Status Declare(const TypeProto& type, Composite::Declared& declared) {
  const TypeProto* inner = &type;
  declared.is_optional = inner->has_optional_type();
  if (declared.is_optional) inner = &inner->optional_type().elem_type();
  declared.is_sequence = inner->has_sequence_type();
  if (declared.is_sequence) inner = &inner->sequence_type().elem_type();
  if (inner->value_case() == TypeProto::VALUE_NOT_SET) return absl::OkStatus();
  if (!inner->has_tensor_type()) {
    const std::string kind(TypeProto::descriptor()->FindFieldByNumber(inner->value_case())->name());
    return absl::UnimplementedError(
        absl::StrCat("the type ", declared.is_optional ? "optional " : "",
                     declared.is_sequence ? "sequence of " : "", absl::StripSuffix(kind, "_type")));
  }
  const TypeProto::Tensor& tensor = inner->tensor_type();
  if (tensor.elem_type() != TensorProto::UNDEFINED) {
    ASSIGN_OR_RETURN(declared.dtype, DTypeOf(tensor.elem_type()));
  }
  if (tensor.has_shape()) {
    ASSIGN_OR_RETURN(declared.shape, PatternOf(tensor.shape()));
  }
  return absl::OkStatus();
}

absl::StatusOr<StoredTensor> TensorOf(const AttributeProto& attribute) {
  return attribute.type() == AttributeProto::TENSOR ? StoredTensor::Of(attribute.t())
                                                    : StoredTensor::Of(attribute.sparse_tensor());
}

absl::StatusOr<TensorValue> ReadValue(const StoredTensor& tensor, ExternalData& data) {
  if (tensor.four_bit) return DTypeOf(tensor.message->data_type()).status();
  RETURN_IF_ERROR(CheckTensorAttribute(tensor.desc));
  RETURN_IF_ERROR(data.Survey({&tensor}));
  RETURN_IF_ERROR(data.Check(tensor));
  TensorValue value{tensor.desc, std::string(tensor.desc.bytes(), '\0')};
  RETURN_IF_ERROR(tensor.Read(data.files(), {nullptr, value.bytes.data(), tensor.desc.bytes()}));
  return value;
}

absl::StatusOr<Attribute> DecodeValue(const AttributeProto& attribute, ExternalData& data) {
  switch (attribute.type()) {
    case AttributeProto::FLOAT:
      return Attribute(double{attribute.f()});
    case AttributeProto::INT:
      return Attribute(attribute.i());
    case AttributeProto::STRING:
      return TextOf(attribute.s());
    case AttributeProto::STRINGS:
      return TextOf(absl::StrJoin(attribute.strings(), ","));
    case AttributeProto::FLOATS:
      return Attribute(std::vector<double>(attribute.floats().begin(), attribute.floats().end()));
    case AttributeProto::INTS:
      return Attribute(std::vector<int64_t>(attribute.ints().begin(), attribute.ints().end()));
    case AttributeProto::TENSOR:
    case AttributeProto::SPARSE_TENSOR: {
      ASSIGN_OR_RETURN(const StoredTensor tensor, TensorOf(attribute));
      ASSIGN_OR_RETURN(TensorValue value, ReadValue(tensor, data));
      return Attribute(std::move(value));
    }
    default:
      return InvalidArgument("it is no number, list, text, tensor or graph");
  }
}

absl::StatusOr<TensorProto> PlainConstant(absl::string_view name, const AttributeProto& attribute) {
  TensorProto tensor;
  const auto is = [&](absl::string_view wanted, AttributeProto::Type type) {
    return name == wanted && attribute.type() == type;
  };
  if (is("value_float", AttributeProto::FLOAT)) {
    tensor.add_float_data(attribute.f());
  } else if (is("value_floats", AttributeProto::FLOATS)) {
    *tensor.mutable_float_data() = attribute.floats();
    tensor.add_dims(attribute.floats_size());
  } else if (is("value_int", AttributeProto::INT)) {
    tensor.add_int64_data(attribute.i());
  } else if (is("value_ints", AttributeProto::INTS)) {
    *tensor.mutable_int64_data() = attribute.ints();
    tensor.add_dims(attribute.ints_size());
  } else if (name == "value_string" || name == "value_strings") {
    return DTypeOf(TensorProto::STRING).status();
  } else {
    return InvalidArgument("its attribute ", Quote(name), " is unknown or has the wrong type");
  }
  const bool is_real = name == "value_float" || name == "value_floats";
  tensor.set_data_type(is_real ? TensorProto::FLOAT : TensorProto::INT64);
  return tensor;
}

}  // namespace opkiln::onnx
