#include "clients/cpp/shared_heap.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/shape.h"
#include "kernels/tensor/status.h"
#include "proto/frame.h"
#include "transport/shared_file.h"

namespace opkiln::inline client {
namespace {

// The server takes no more of one session.
constexpr size_t kMostRegions = 1024;
constexpr int64_t kMostFreeBytes = kGiB;
constexpr auto kLongestFree = std::chrono::seconds(10);

// A forked child shares the regions that are in use, and its tensors must not change under it.
std::atomic<int>& ForkCount() {
  static std::atomic<int> count = 0;
  return count;
}

// Eight sizes for each power of two, so that tensors of similar sizes share their regions.
int64_t CapacityFor(int64_t size) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)) / 8);
  return RoundUp(size, std::max(step, transport::kPageBytes));
}

}  // namespace

SharedHeap::SharedHeap(std::shared_ptr<SharedSession> session) : session_(std::move(session)) {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { ++ForkCount(); }, nullptr, nullptr);
}

std::optional<Buffer> SharedHeap::Allocate(int64_t size, Clock::time_point deadline) {
  const int64_t capacity = CapacityFor(size);
  std::optional<Region> region = Reuse(capacity);
  if (!region) region = Create(capacity, deadline);
  if (!region) return std::nullopt;
  region->forks = ForkCount();
  region->used = size;
  std::byte* start = region->bytes.data();
  // The tensor holds the mapping itself, so that it needs nothing else to stay valid.
  const auto free = [heap = weak_from_this(), mapping = region->bytes,
                     process = getpid()](std::byte* freed) {
    // In a forked child, the session is the parent's.
    if (const auto alive = heap.lock(); alive && process == getpid()) alive->Free(freed);
  };
  {
    const std::scoped_lock lock(mutex_);
    used_.emplace(start, *std::move(region));
  }
  return Buffer(std::shared_ptr<std::byte>(start, free), start, size);
}

absl::StatusOr<Tensor> SharedHeap::AllocateTensor(TensorDesc desc, Clock::time_point deadline) {
  RETURN_IF_ERROR(Validate(desc));
  std::optional<Buffer> data;
  if (desc.bytes() > wire::kLargestUnsharedBytes) data = Allocate(desc.bytes(), deadline);
  if (!data) return Tensor::Allocate(std::move(desc));
  return Tensor{.desc = std::move(desc), .data = *std::move(data)};
}

std::optional<SharedHeap::Region> SharedHeap::Reuse(int64_t capacity) {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find(free_, capacity, [](const Region& region) { return region.bytes.size(); });
  if (found == free_.end()) return std::nullopt;
  Region region = std::move(*found);
  free_.erase(found);
  free_bytes_ -= capacity;
  return region;
}

std::optional<SharedHeap::Region> SharedHeap::Create(int64_t capacity, Clock::time_point deadline) {
  // Every page is touched at once, so the system would kill a process that asked for too much.
  static const int64_t machine_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (capacity > machine_bytes / 2 || session_->is_broken()) return std::nullopt;
  std::unique_lock lock(mutex_);
  if (used_.size() >= kMostRegions) return std::nullopt;
  const bool is_full = used_.size() + free_.size() >= kMostRegions;
  lock.unlock();
  Trim(is_full ? 0 : kMostFreeBytes);
  std::optional<transport::SharedFile> file = transport::CreateSharedFile(capacity);
  const uint64_t number = file ? session_->Attach(file->file, deadline) : 0;
  if (number == 0) return std::nullopt;
  return Region{number, std::move(file->bytes)};
}

void SharedHeap::Free(const std::byte* start) {
  std::unique_lock lock(mutex_);
  Region region = std::move(used_.extract(start).mapped());
  if (region.is_retired || region.forks != ForkCount()) {
    lock.unlock();
    session_->Detach(region.number);
    return;
  }
  region.freed = Clock::now();
  free_bytes_ += region.bytes.size();
  free_.push_front(std::move(region));
  lock.unlock();
  Trim(kMostFreeBytes);
}

void SharedHeap::Trim(int64_t most_bytes) {
  std::list<Region> dropped;
  std::unique_lock lock(mutex_);
  const Clock::time_point oldest = Clock::now() - kLongestFree;
  while (!free_.empty() && (free_bytes_ > most_bytes || free_.back().freed < oldest)) {
    free_bytes_ -= free_.back().bytes.size();
    dropped.splice(dropped.end(), free_, std::prev(free_.end()));
  }
  lock.unlock();
  for (const Region& region : dropped) session_->Detach(region.number);
}

const SharedHeap::Region* SharedHeap::RegionOf(const Buffer& bytes) const {
  const auto after = used_.upper_bound(bytes.data());
  if (after == used_.begin()) return nullptr;
  const Region& region = std::prev(after)->second;
  const bool is_inside =
      std::less_equal<>()(bytes.data() + bytes.size(), region.bytes.data() + region.bytes.size());
  return is_inside ? &region : nullptr;
}

bool SharedHeap::Find(const Buffer& bytes, v1::SharedPlace& place) const {
  const std::scoped_lock lock(mutex_);
  const Region* region = RegionOf(bytes);
  if (region == nullptr || !region->is_shared) return false;
  place.set_region(region->number);
  place.set_offset(bytes.data() - region->bytes.data());
  place.set_size(bytes.size());
  return true;
}

void SharedHeap::Retire(const Buffer& bytes) {
  const std::scoped_lock lock(mutex_);
  if (const Region* region = RegionOf(bytes)) used_.at(region->bytes.data()).is_retired = true;
}

void SharedHeap::Withdraw(const Buffer& bytes) {
  std::unique_lock lock(mutex_);
  const Region* found = RegionOf(bytes);
  if (found == nullptr) return;
  Region& region = used_.at(found->bytes.data());
  region.is_retired = true;
  region.is_shared = false;
  const int64_t offset = bytes.data() - region.bytes.data();
  const int64_t begin = RoundUp(offset, transport::kPageBytes);
  const int64_t end = offset + bytes.size() == region.used
                          ? RoundUp(region.used, transport::kPageBytes)
                          : (offset + bytes.size()) / transport::kPageBytes * transport::kPageBytes;
  if (end <= begin) return;
  const Buffer pages = region.bytes.Slice(begin, end - begin);
  lock.unlock();
  transport::MakePrivate(pages);
}

}  // namespace opkiln::inline client
