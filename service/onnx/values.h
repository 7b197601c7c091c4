// Turns ONNX's types and attributes into a graph's.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/ir/composite.h"
#include "onnx/model.pb.h"
#include "service/onnx/external_data.h"

namespace opkiln::onnx {

// Fills in all but the name. Exporters name axes and size outputs carelessly, so a shape is a hint.
absl::Status Declare(const TypeProto& type, Composite::Declared& declared);

// The tensor of a tensor attribute, dense or sparse.
absl::StatusOr<StoredTensor> TensorOf(const AttributeProto& attribute);

// Reads a tensor that is small enough for an attribute.
absl::StatusOr<TensorValue> ReadValue(const StoredTensor& tensor, ExternalData& data);

// For any attribute but a graph. A list of strings becomes one, with commas between its items.
absl::StatusOr<Attribute> DecodeValue(const AttributeProto& attribute, ExternalData& data);

// Of a Constant's attribute that is a number or a list, the same as a tensor.
absl::StatusOr<TensorProto> PlainConstant(absl::string_view name, const AttributeProto& attribute);

}  // namespace opkiln::onnx
