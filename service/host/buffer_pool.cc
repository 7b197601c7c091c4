#include "service/host/buffer_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <iterator>
#include <map>
#include <mutex>

#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/shape.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// Below this, malloc reuses memory just as well.
constexpr int64_t kSmallestPooled = 256 * kKiB;
constexpr int64_t kHugePage = 2 * kMiB;
// A buffer starts this far into a page. A socket's page starts with a few bytes of headers, and
// AMD's Zen 3 copies several times slower to an offset just past its source's.
constexpr int64_t kSkew = 2 * kKiB;

// Eight sizes for each doubling: near sizes share buffers, and little is wasted.
int64_t SizeClass(int64_t bytes) {
  return RoundUp(bytes, static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / 8));
}

}  // namespace

// Anonymous pages, which are unmapped with this object.
class BufferPool::Mapping {
 public:
  Mapping(int64_t bytes, std::atomic<int64_t>& total)
      : bytes_(bytes),
        padded_(kSkew + bytes + (bytes >= kHugePage ? kHugePage : 0)),
        total_(total) {
    start_ = mmap(nullptr, padded_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    total_ += bytes_;
    if (start_ == MAP_FAILED) return;
    data_ = start_;
    if (bytes < kHugePage) return;
    size_t space = padded_;
    madvise(std::align(kHugePage, bytes, data_, space), bytes, MADV_HUGEPAGE);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (start_ != MAP_FAILED) munmap(start_, padded_);
    total_ -= bytes_;
  }

  // Null if the system refused.
  void* data() const { return data_ ? static_cast<std::byte*>(data_) + kSkew : nullptr; }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_;
  int64_t padded_;
  std::atomic<int64_t>& total_;
  void* start_ = nullptr;
  void* data_ = nullptr;
};

// The idle mappings by size. Buffers share it, since they may outlive the pool.
class BufferPool::FreeList {
 public:
  explicit FreeList(int64_t budget) : budget_(budget) {}

  std::unique_ptr<Mapping> Take(int64_t bytes) {
    Idle surplus;  // Unmapped after the lock is released.
    const std::lock_guard lock(mutex_);
    // The last of its size is the warmest.
    if (const auto after = idle_.upper_bound(bytes);
        after != idle_.begin() && std::prev(after)->first == bytes) {
      return std::move(idle_.extract(std::prev(after)).mapped().mapping);
    }
    for (int64_t excess = mapped_ + bytes - budget_; excess > 0 && !idle_.empty();) {
      excess -= surplus.insert(idle_.extract(std::prev(idle_.end())))->first;
    }
    return std::make_unique<Mapping>(bytes, mapped_);
  }

  void Put(std::unique_ptr<Mapping> mapping) {
    const int64_t bytes = mapping->bytes();
    const std::lock_guard lock(mutex_);
    idle_.emplace(bytes, Entry{std::move(mapping), Clock::now()});
  }

  void Trim(Time cutoff) {
    Idle stale;
    const std::lock_guard lock(mutex_);
    for (auto next = idle_.begin(); next != idle_.end();) {
      if (const auto entry = next++; entry->second.since <= cutoff)
        stale.insert(idle_.extract(entry));
    }
  }

  int64_t mapped() const { return mapped_; }

 private:
  struct Entry {
    std::unique_ptr<Mapping> mapping;
    Time since;
  };
  using Idle = std::multimap<int64_t, Entry>;

  const int64_t budget_;
  std::atomic<int64_t> mapped_ = 0;
  std::mutex mutex_;
  Idle idle_;
};

BufferPool::BufferPool(int64_t budget_bytes)
    : free_list_(std::make_shared<FreeList>(budget_bytes)) {}

absl::StatusOr<Buffer> BufferPool::Allocate(int64_t bytes) {
  if (bytes < kSmallestPooled) return Buffer::Allocate(bytes);
  std::unique_ptr<Mapping> mapping = free_list_->Take(SizeClass(bytes));
  void* data = mapping->data();
  if (data == nullptr) {
    return absl::ResourceExhaustedError("the host has no room for " + FormatBytes(bytes));
  }
  const auto give_back = [free_list = free_list_](Mapping* used) {
    free_list->Put(std::unique_ptr<Mapping>(used));
  };
  return Buffer(std::shared_ptr<Mapping>(mapping.release(), give_back), data, bytes);
}

absl::StatusOr<std::vector<Buffer>> BufferPool::AllocateTogether(
    const std::vector<int64_t>& sizes) {
  constexpr int64_t kAlignment = 64;
  int64_t total = 0;
  for (int64_t size : sizes) total += RoundUp(size, kAlignment);
  ASSIGN_OR_RETURN(const Buffer all, Allocate(total));
  const auto discard = [](const Buffer* part) {
    DiscardPages(*std::unique_ptr<const Buffer>(part));
  };
  std::vector<Buffer> parts;
  int64_t end = 0;
  for (int64_t size : sizes) {
    const std::shared_ptr<const Buffer> part(new Buffer(all.Slice(end, size)), discard);
    parts.emplace_back(part, part->data(), size);
    end += RoundUp(size, kAlignment);
  }
  return parts;
}

void BufferPool::Trim(Time cutoff) { free_list_->Trim(cutoff); }

int64_t BufferPool::mapped_bytes() const { return free_list_->mapped(); }

void DiscardPages(const Buffer& buffer) {
  const size_t page = getpagesize();
  void* start = buffer.data();
  size_t space = buffer.size();
  if (std::align(page, page, start, space) != nullptr) {
    madvise(start, space / page * page, MADV_DONTNEED);
  }
}

}  // namespace opkiln
