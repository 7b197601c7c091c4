// Where the bytes of an ONNX model come from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace opkiln::onnx {

// Random access to a model's own file and to its files of external data. Each call may cost a round
// trip, so each takes a list. An import uses it from one thread.
class ModelFiles {
 public:
  // Bytes that lie within their file, and where to put them.
  struct Range {
    // A relative path without "..". Empty means the model's own file.
    absl::string_view file;
    int64_t offset = 0;
    int64_t size = 0;
    std::byte* to = nullptr;
  };

  // A file's size, or why it cannot be read.
  using Size = absl::StatusOr<int64_t>;

  virtual ~ModelFiles() = default;

  // Of the model's own file.
  virtual int64_t size() const = 0;
  // Gives one for each of these files of external data.
  virtual absl::StatusOr<std::vector<Size>> SizesOf(absl::Span<const std::string> files) = 0;
  virtual absl::Status Read(absl::Span<const Range> ranges) = 0;
  // Hears that the model has passed its checks, and how many bytes are still to be read.
  virtual void ExpectWeights(int64_t /*bytes*/) {}
};

}  // namespace opkiln::onnx
