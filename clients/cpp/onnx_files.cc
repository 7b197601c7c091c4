#include "clients/cpp/onnx_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "clients/cpp/messages.h"
#include "kernels/tensor/status.h"

namespace opkiln::inline client {
namespace {

namespace fs = std::filesystem;

OnnxFiles::Version VersionOf(const struct stat& info) {
  return {info.st_dev, info.st_ino, info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec};
}

absl::Status ReadUnchanged(const fs::path& path, const OnnxFiles::Version& version, int64_t offset,
                           absl::Span<char> to) {
  // A pipe that has taken the file's place must not block.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot open it");
  const absl::Cleanup closer = [file] { close(file); };
  while (!to.empty()) {
    const ssize_t count = pread(file, to.data(), to.size(), offset);
    if (count == 0) break;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
    to.remove_prefix(count);
    offset += count;
  }
  struct stat info = {};
  if (to.empty() && fstat(file, &info) == 0 && VersionOf(info) == version) return absl::OkStatus();
  return absl::FailedPreconditionError("it has changed during the load; load it again");
}

bool IsInside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

absl::StatusOr<OnnxFiles> OnnxFiles::Open(const std::string& path) {
  if (absl::StrContains(path, '\0')) return InvalidArgument("its name holds a NUL");
  OnnxFiles files{Buffer()};
  std::error_code error;
  const fs::path whole = fs::absolute(path, error);
  ASSIGN_OR_RETURN(files.files_[""], Inspect(whole));
  files.folder_ = fs::canonical(whole.parent_path(), error);
  // A hub's cache links a model and its data to files in one other folder.
  if (!error) files.linked_folder_ = fs::canonical(whole, error).parent_path();
  if (error) return absl::ErrnoToStatus(error.value(), "cannot open it");
  return files;
}

OnnxFiles::OnnxFiles(Buffer model) : model_(std::move(model)) { files_[""].size = model_.size(); }

absl::StatusOr<int64_t> OnnxFiles::Find(const std::string& location) {
  if (const auto known = files_.find(location); known != files_.end()) return known->second.size;
  ASSIGN_OR_RETURN(const fs::path path, Resolve(location));
  ASSIGN_OR_RETURN(File file, Inspect(path));
  return files_.emplace(location, std::move(file)).first->second.size;
}

absl::Status OnnxFiles::CheckRange(const std::string& name, uint64_t offset, uint64_t size) const {
  if (const auto file = files_.find(name); file != files_.end()) {
    const auto end = static_cast<uint64_t>(file->second.size);
    if (offset <= end && size <= end - offset) return absl::OkStatus();
  }
  return BadAnswer(absl::StrCat("it asked for ", size, " bytes from ", offset, " of ", Quote(name),
                                ", which are no part of the model"));
}

absl::Status OnnxFiles::Read(const std::string& name, int64_t offset, absl::Span<char> to) const {
  const File& file = files_.at(name);
  if (file.path.empty()) {
    std::copy_n(reinterpret_cast<const char*>(model_.data()) + offset, to.size(), to.data());
    return absl::OkStatus();
  }
  const absl::Status status = ReadUnchanged(file.path, file.version, offset, to);
  return status.ok() || name.empty() ? status : WithContext("its file " + Quote(name), status);
}

absl::Status OnnxFiles::CheckUnchanged() const {
  for (const auto& [name, file] : files_) RETURN_IF_ERROR(Read(name, 0, {}));
  return absl::OkStatus();
}

absl::StatusOr<OnnxFiles::File> OnnxFiles::Inspect(const fs::path& path) {
  constexpr int64_t kLongestLfsPointer = 1024;
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return absl::ErrnoToStatus(errno, "cannot open it");
  if (!S_ISREG(info.st_mode)) return InvalidArgument("it is no regular file");
  std::string start(std::min<int64_t>(info.st_size, 32), '\0');
  RETURN_IF_ERROR(ReadUnchanged(path, VersionOf(info), 0, absl::MakeSpan(start)));
  if (info.st_size < kLongestLfsPointer &&
      absl::StrContains(absl::AsciiStrToLower(start), "version https://git-lfs")) {
    return InvalidArgument("it is only a Git LFS pointer; fetch the real file with `git lfs pull`");
  }
  return File{path, info.st_size, VersionOf(info)};
}

absl::StatusOr<fs::path> OnnxFiles::Resolve(std::string location) const {
  if (folder_.empty())
    return InvalidArgument("bytes have no folder, so give the model by its path");
  if (absl::StrContains(location, '\0')) return InvalidArgument("its name holds a NUL");
  std::ranges::replace(location, '\\', '/');
  // Where a missing file would be is judged first, so that no error tells what exists outside.
  std::error_code error;
  fs::path path = fs::weakly_canonical(folder_ / location, error);
  const auto is_inside = [&] { return IsInside(path, folder_) || IsInside(path, linked_folder_); };
  if (!error && is_inside()) {
    // The first pass follows no link that comes after a missing folder and "..".
    path = fs::canonical(path, error);
    if (error) return absl::ErrnoToStatus(error.value(), "cannot open it");
    if (is_inside()) return path;
  }
  return InvalidArgument("it is outside the model's folder");
}

}  // namespace opkiln::inline client
