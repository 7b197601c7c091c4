// Parses a model without its weights.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "onnx/model.pb.h"
#include "service/onnx/model_files.h"

namespace opkiln::onnx {

// Protobuf parses only whole messages of under 2 GiB. So this walks the file's fields and copies
// those that model.proto has, but in place of a large tensor's elements it notes where they are.
// Protobuf then parses the copy.
//
//   before: initializer { dims: [1000, 1000]  raw_data: "..."  doc_string: "..." }
//   after:  initializer { dims: [1000, 1000]  skipped { field: 9  offset: 61  size: 4000000 } }
//
// It trusts no byte: its time and memory are bounded, whatever the file's size.
absl::StatusOr<ModelProto> ReadModel(ModelFiles& files);

// Git LFS leaves a short text in place of a file that it has not fetched.
inline constexpr int64_t kLargestLfsPointer = 1023;
inline constexpr absl::string_view kIsLfsPointer =
    "is only a Git LFS pointer; fetch the real file with `git lfs pull`";
// Its first 32 bytes are enough.
bool StartsLikeLfsPointer(absl::string_view bytes);

}  // namespace opkiln::onnx
