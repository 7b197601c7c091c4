#include "transport/shared_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <utility>

#include "kernels/tensor/byte_size.h"

namespace opkiln::transport {
namespace {

constexpr int64_t kHugePageBytes = 2 * kMiB;

// A huge page can only be mapped at a multiple of its size, so this reserves a little more.
std::optional<Buffer> MapFile(const Descriptor& file, int64_t size) {
  const size_t alignment = size < kHugePageBytes ? kPageBytes : kHugePageBytes;
  size_t space = size + alignment - kPageBytes;
  void* start = mmap(nullptr, space, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return std::nullopt;
  std::shared_ptr<void> owner(start, [space](void* reserved) { munmap(reserved, space); });
  std::align(alignment, size, start, space);
  start = mmap(start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0);
  if (start == MAP_FAILED) return std::nullopt;
  return Buffer(std::move(owner), start, size);
}

}  // namespace

std::optional<SharedFile> CreateSharedFile(int64_t size) {
  Descriptor file(memfd_create("opkiln", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (ftruncate(file.get(), size) != 0) return std::nullopt;
  std::optional<Buffer> bytes = MapFile(file, size);
  if (!bytes) return std::nullopt;
  // Huge pages make a kernel that memory bounds a fifth faster. Most hosts give shared memory none
  // by themselves, but any that can will collapse a range that has one page.
  const int64_t huge_size = size / kHugePageBytes * kHugePageBytes;
  for (int64_t at = 0; at < huge_size; at += kHugePageBytes) bytes->data()[at] = {};
  madvise(bytes->data(), huge_size, MADV_COLLAPSE);
  if (madvise(bytes->data(), size, MADV_POPULATE_WRITE) != 0) {
    for (int64_t at = 0; at < size; at += kPageBytes) bytes->data()[at] = {};  // Before Linux 5.14.
  }
  return SharedFile{std::move(file), *std::move(bytes)};
}

void MakePrivate(const Buffer& pages) {
  const auto size = static_cast<size_t>(pages.size());
  void* copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return;
  std::memcpy(copy, pages.data(), size);
  mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, pages.data());
}

std::optional<Buffer> AdoptSharedFile(const Descriptor& file) {
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) return std::nullopt;
  struct statfs system{};
  if (fstatfs(file.get(), &system) != 0 || system.f_type != TMPFS_MAGIC) return std::nullopt;
  const int64_t size = lseek(file.get(), 0, SEEK_END);
  if (size <= 0 || size % kPageBytes != 0) return std::nullopt;
  std::optional<Buffer> bytes = MapFile(file, size);
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE) != 0) return std::nullopt;
  return lseek(file.get(), 0, SEEK_HOLE) == size ? bytes : std::nullopt;
}

}  // namespace opkiln::transport
