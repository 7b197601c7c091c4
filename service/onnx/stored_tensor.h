// A model's tensors, wherever and however they are stored.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"
#include "onnx/model.pb.h"
#include "service/onnx/model_files.h"

namespace opkiln::onnx {

// "float8e4m3fn", or "number 99".
std::string TypeName(int64_t data_type);

// UNIMPLEMENTED says only "the type string".
absl::StatusOr<DType> DTypeOf(int64_t data_type);

// Says where a tensor's elements are. It points into its message, which must outlive it.
struct StoredTensor {
  enum class Form : uint8_t {
    kInMessage,
    kBytes,    // A range of a file has them as memory does.
    kVarints,  // A range of the model's file has a varint for each.
    kSparse,
  };

  // What it was before it was described as bytes.
  struct FourBit {
    Shape shape;
    bool is_signed = false;
  };

  // These check all that shows without reading a file.
  static absl::StatusOr<StoredTensor> Of(const TensorProto& message);
  static absl::StatusOr<StoredTensor> Of(const SparseTensorProto& message);

  // The range, if it has one, or else those of its parts. They lead nowhere.
  std::vector<ModelFiles::Range> Ranges() const;

  // The ranges must be known to lie within their files.
  absl::Status Read(ModelFiles& files, const Buffer& contents) const;

  // A 4-bit tensor is a list of bytes, with two elements in each.
  TensorDesc desc;
  std::optional<FourBit> four_bit;
  Form form = Form::kInMessage;
  const TensorProto* message = nullptr;
  std::string file;
  int64_t offset = 0;
  int64_t size = 0;
  // The values and the indices of a sparse one.
  std::vector<StoredTensor> parts;
};

}  // namespace opkiln::onnx
