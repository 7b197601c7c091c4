// Finds the files of external data that are missing or short.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "service/onnx/model_files.h"
#include "service/onnx/stored_tensor.h"

namespace opkiln::onnx {

// Asks for each file's size once.
class ExternalData {
 public:
  explicit ExternalData(ModelFiles& files) : files_(files) {}

  // Learns of all the files of these tensors at once. It fails only if the transport does.
  absl::Status Survey(absl::Span<const StoredTensor* const> tensors);

  // Whether a surveyed tensor can be read.
  absl::Status Check(const StoredTensor& tensor) const;

  ModelFiles& files() const { return files_; }

 private:
  ModelFiles& files_;
  absl::flat_hash_map<std::string, ModelFiles::Size> sizes_;
};

}  // namespace opkiln::onnx
