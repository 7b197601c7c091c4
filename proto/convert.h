// Between messages and the types of kernels/tensor.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/tensor/attribute.h"
#include "kernels/tensor/shape.h"
#include "kernels/tensor/shape_pattern.h"
#include "opkiln/v1/kiln.pb.h"

namespace opkiln::wire {

// Checks the dtype, the shape and the format, but not the contents. A plain tensor's original
// shape and format are on the wire, but not in its TensorDesc.
absl::StatusOr<TensorDesc> DecodeDesc(const v1::Tensor& tensor);
void EncodeDesc(const TensorDesc& desc, v1::Tensor& tensor);

// It checks nothing.
ShapePattern DecodePattern(const v1::ShapePattern& message);
v1::ShapePattern EncodePattern(const ShapePattern& pattern);

// From anything with a name, an optional dtype and an optional pattern, to a GraphInput or a
// GraphOutput.
template <typename Declared, typename Message>
void EncodeDeclared(const Declared& declared, Message& message) {
  message.set_name(declared.name);
  if (declared.dtype) message.set_dtype(std::string(Name(*declared.dtype)));
  if (declared.shape) *message.mutable_shape() = EncodePattern(*declared.shape);
}

v1::Attribute EncodeAttribute(const Attribute& attribute);

// These keep the status's RetryAfterMs.
absl::Status DecodeError(const v1::CallError& error);
v1::CallError EncodeError(const absl::Status& status);

}  // namespace opkiln::wire
