#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "transport/descriptor.h"

namespace opkiln::plugin {

// A file that has no name, for a child process to inherit. It starts as zeros, and its pages take
// memory only once they are written.
class MemoryFile {
 public:
  static absl::StatusOr<MemoryFile> Create(int64_t bytes);

  absl::Status Write(int64_t offset, const void* data, int64_t bytes) const;
  absl::Status Read(int64_t offset, void* data, int64_t bytes) const;
  // Later writes to its descriptor go to `offset` and on, and fail at the file's end.
  absl::Status OpenForOutput(int64_t offset) const;
  // Where the next such write would go.
  int64_t output_offset() const;
  const Descriptor& descriptor() const { return *file_; }

 private:
  explicit MemoryFile(int descriptor) : file_(std::make_shared<Descriptor>(descriptor)) {}

  std::shared_ptr<const Descriptor> file_;
};

}  // namespace opkiln::plugin
