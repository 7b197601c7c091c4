// The files of an ONNX model, as far as a server may read them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <tuple>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/tensor/buffer.h"

namespace opkiln::inline client {

// One load's view of a model. Its own file has the empty name, as in a FileRange. The names of
// external data come from the model by way of the server, and neither is trusted.
class OnnxFiles {
 public:
  static absl::StatusOr<OnnxFiles> Open(const std::string& path);
  explicit OnnxFiles(Buffer model);

  // Allows reads of a file, and gives its size. An error has none of this host's paths.
  absl::StatusOr<int64_t> Find(const std::string& location);

  // Fails unless the bytes are inside a file that was found.
  absl::Status CheckRange(const std::string& name, uint64_t offset, uint64_t size) const;

  // Takes bytes that have passed CheckRange. Both fail if a file has changed since it was found.
  absl::Status Read(const std::string& name, int64_t offset, absl::Span<char> to) const;
  absl::Status CheckUnchanged() const;

  // A file's device, inode, size, and the seconds and nanoseconds of its last change.
  using Version = std::tuple<uint64_t, uint64_t, int64_t, int64_t, int64_t>;

 private:
  // Each read opens it, since a model may have more files than a process has descriptors.
  struct File {
    std::filesystem::path path;  // Empty for a model in memory.
    int64_t size = 0;
    Version version;
  };

  static absl::StatusOr<File> Inspect(const std::filesystem::path& path);
  absl::StatusOr<std::filesystem::path> Resolve(std::string location) const;

  Buffer model_;
  std::map<std::string, File> files_;
  // The model's folder, and the one that its file is in if it is a link.
  std::filesystem::path folder_;
  std::filesystem::path linked_folder_;
};

}  // namespace opkiln::inline client
