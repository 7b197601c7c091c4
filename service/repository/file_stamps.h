// Tells when files have changed, and when they have stopped changing.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"

namespace opkiln {

inline constexpr auto kLookPeriod = std::chrono::milliseconds(500);

// Differs after any write to the file, or after another has taken its place. Links are followed.
struct FileStamp {
  static FileStamp Of(const std::filesystem::path& path);

  bool operator==(const FileStamp&) const = default;

  std::filesystem::path path;
  // All are 0 for a file that is not there.
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;
  int64_t changed_ns = 0;
};

using FileStamps = std::vector<FileStamp>;

// The stamps that those files have now.
FileStamps Restamp(const FileStamps& stamps);

// Follows some files from look to look. They count once two looks in a row agree, so that a copy
// which is under way does not. Looking works where events do not: on network file systems, and
// through the links of a Kubernetes volume.
class Settling {
 public:
  void Look(FileStamps stamps);
  // As if two looks had agreed on them.
  void Assume(FileStamps stamps);

  const FileStamps& stamps() const { return stamps_; }
  bool is_settled() const { return is_settled_; }

 private:
  FileStamps stamps_;
  bool is_settled_ = false;
};

// In the order of their names. Hidden ones are left out: an archive from macOS has one beside each
// real file, and rsync copies into one.
absl::StatusOr<std::vector<std::filesystem::path>> ListFolder(const std::filesystem::path& folder);

}  // namespace opkiln
