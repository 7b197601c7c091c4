// Reads a draft's weights.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "service/host/buffer_pool.h"
#include "service/onnx/draft.h"

namespace opkiln::onnx {

// The files of the weights must have been checked. It ends as CANCELLED once `is_cancelled` gives
// true.
class WeightReader {
 public:
  WeightReader(ModelFiles& files, BufferPool& buffers, std::function<bool()> is_cancelled)
      : files_(files), buffers_(buffers), is_cancelled_(std::move(is_cancelled)) {}

  // Gives each its contents and its digest. Plain elements go straight into their buffers, in the
  // order of the files.
  absl::Status Read(absl::Span<Weight* const> weights) const;

  // It keeps no contents, and reads plain elements a piece at a time.
  absl::StatusOr<std::string> DigestOf(const Weight& weight) const;

 private:
  absl::Status CheckGoesOn() const;

  ModelFiles& files_;
  BufferPool& buffers_;
  const std::function<bool()> is_cancelled_;
};

// How much of the files reading them takes.
int64_t StoredBytes(absl::Span<Weight* const> weights);

}  // namespace opkiln::onnx
