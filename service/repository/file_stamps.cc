#include "service/repository/file_stamps.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "kernels/tensor/status.h"

namespace opkiln {

FileStamp FileStamp::Of(const std::filesystem::path& path) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0) return {path};
  const auto nanoseconds = [](const timespec& time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
  };
  return {path, facts.st_ino, facts.st_size, nanoseconds(facts.st_mtim),
          nanoseconds(facts.st_ctim)};
}

FileStamps Restamp(const FileStamps& stamps) {
  FileStamps now;
  for (const FileStamp& stamp : stamps) now.push_back(FileStamp::Of(stamp.path));
  return now;
}

void Settling::Look(FileStamps stamps) {
  is_settled_ = stamps == stamps_;
  stamps_ = std::move(stamps);
}

void Settling::Assume(FileStamps stamps) {
  is_settled_ = true;
  stamps_ = std::move(stamps);
}

absl::StatusOr<std::vector<std::filesystem::path>> ListFolder(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) paths.push_back(*entry);
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + Quote(folder.string()));
  std::ranges::sort(paths);
  return paths;
}

}  // namespace opkiln
