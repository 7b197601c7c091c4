#include "service/plugin/memory_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace opkiln::plugin {
namespace {

absl::Status Failure(int error) {
  return absl::ResourceExhaustedError("cannot share memory with a plugin's process: " +
                                      std::generic_category().message(error));
}

// `move` is given how many bytes are done, and may move fewer than the rest.
template <typename Move>
absl::Status MoveAll(int64_t bytes, Move move) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = move(done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return Failure(count == 0 ? EIO : errno);
    done += count;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<MemoryFile> MemoryFile::Create(int64_t bytes) {
  // Above the numbers that a child's descriptors take, even if our standard input is closed.
  constexpr int kLowestDescriptor = 4;
  const Descriptor first(memfd_create("opkiln-plugin", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (first.get() < 0) return Failure(errno);
  MemoryFile file(fcntl(first.get(), F_DUPFD_CLOEXEC, kLowestDescriptor));
  if (file.file_->get() < 0 || ftruncate(file.file_->get(), bytes) != 0) return Failure(errno);
  return file;
}

absl::Status MemoryFile::Write(int64_t offset, const void* data, int64_t bytes) const {
  return MoveAll(bytes, [&](int64_t done) {
    return pwrite(file_->get(), static_cast<const char*>(data) + done, bytes - done, offset + done);
  });
}

absl::Status MemoryFile::Read(int64_t offset, void* data, int64_t bytes) const {
  return MoveAll(bytes, [&](int64_t done) {
    return pread(file_->get(), static_cast<char*>(data) + done, bytes - done, offset + done);
  });
}

absl::Status MemoryFile::OpenForOutput(int64_t offset) const {
  const bool is_open = fcntl(file_->get(), F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK) == 0 &&
                       lseek(file_->get(), offset, SEEK_SET) == offset;
  return is_open ? absl::OkStatus() : Failure(errno);
}

int64_t MemoryFile::output_offset() const { return lseek(file_->get(), 0, SEEK_CUR); }

}  // namespace opkiln::plugin
