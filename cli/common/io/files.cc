#include "cli/common/io/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <optional>
#include <random>

#include "kernels/tensor/status.h"
#include "opkiln/tensor.h"
#include "transport/descriptor.h"

namespace opkiln::cli {
namespace {

absl::Status LastError(absl::string_view action) { return absl::ErrnoToStatus(errno, action); }

absl::StatusOr<Buffer> Read(int file, int64_t size) {
  ASSIGN_OR_RETURN(const Tensor space, Tensor::Allocate({DType::kUint8, {size}}));
  int64_t filled = 0;
  while (filled < size) {
    const ssize_t count = read(file, space.data.data() + filled, size - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return LastError("cannot read it");
    filled += std::max<ssize_t>(count, 0);
  }
  return space.data.Slice(0, filled);
}

using Producer = absl::FunctionRef<absl::Status(ByteSink)>;

absl::Status Write(int file, Producer produce) {
  return produce([file](const Buffer& part) {
    for (int64_t written = 0; written < part.size();) {
      const ssize_t count = write(file, part.data() + written, part.size() - written);
      if (count < 0 && errno != EINTR) return LastError("cannot write it");
      written += std::max<ssize_t>(count, 0);
    }
    return absl::OkStatus();
  });
}

// Returns nothing if the file is not a regular one, or cannot be mapped.
std::optional<Buffer> Map(int file) {
  struct stat info = {};
  if (fstat(file, &info) != 0 || !S_ISREG(info.st_mode)) return std::nullopt;
  const int64_t size = info.st_size;
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (start == MAP_FAILED) return std::nullopt;
  return Buffer(std::shared_ptr<void>(start, [size](void* at) { munmap(at, size); }), start, size);
}

// Writes a file beside `path`, and renames it. `mode` is that of the file that it replaces.
absl::Status Replace(const std::filesystem::path& path, std::optional<mode_t> mode,
                     Producer produce) {
  const std::filesystem::path draft =
      path.parent_path() / absl::StrCat(".opkiln-", absl::Hex(std::random_device()()), ".tmp");
  const Descriptor file(
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode.value_or(0666)));
  if (file.get() < 0) return LastError("cannot create it");
  // The umask may have taken bits away. Not every file system has them, so failure is no error.
  if (mode) fchmod(file.get(), *mode);
  absl::Status status = Write(file.get(), produce);
  if (status.ok() && (fsync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0)) {
    status = LastError("cannot write it");
  }
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

}  // namespace

ByteSource SourceOf(Buffer bytes) {
  return [rest = std::move(bytes)](int64_t size) mutable -> absl::StatusOr<Buffer> {
    Buffer next = rest.Slice(0, std::min(size, rest.size()));
    rest = rest.Slice(next.size(), rest.size() - next.size());
    return next;
  };
}

absl::StatusOr<ByteSource> OpenForReading(const std::string& path) {
  if (path == "-") return ByteSource([](int64_t size) { return Read(STDIN_FILENO, size); });
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (number < 0) return LastError("cannot open it");
  auto file = std::make_shared<Descriptor>(number);
  if (std::optional<Buffer> mapped = Map(number)) return SourceOf(*std::move(mapped));
  return ByteSource([file](int64_t size) { return Read(file->get(), size); });
}

absl::Status WriteFile(const std::string& path, absl::Span<const Buffer> parts) {
  return WriteFileFrom(path, [parts](ByteSink sink) {
    for (const Buffer& part : parts) RETURN_IF_ERROR(sink(part));
    return absl::OkStatus();
  });
}

absl::Status WriteFileFrom(const std::string& path, Producer produce) {
  if (path == "-") return Write(STDOUT_FILENO, produce);
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return Replace(path, std::nullopt, produce);
  // Opening it also keeps a read-only file from being replaced.
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (file.get() < 0) return LastError("cannot open it");
  if (!S_ISREG(info.st_mode)) return Write(file.get(), produce);
  // A symbolic link stays, and its target is replaced.
  std::error_code error;
  const std::filesystem::path target = std::filesystem::canonical(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot open it");
  return Replace(target, info.st_mode & ACCESSPERMS, produce);
}

absl::Status WriteText(const std::string& path, std::string text) {
  return WithContext(Quote(path), WriteFile(path, {Buffer::FromString(std::move(text))}));
}

absl::Status MakeFolder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return error ? InvalidArgument("cannot make the folder ", Quote(path), ": ", error.message())
               : absl::OkStatus();
}

}  // namespace opkiln::cli
