#include "service/device/prepared.h"

#include <algorithm>
#include <atomic>

namespace opkiln {
namespace {

// A matrix, its transpose, and the sums of each one's columns.
constexpr size_t kMostCopies = 4;

uint64_t NextId() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

}  // namespace

PreparedCopies::PreparedCopies() : id_(NextId()) {}

std::shared_ptr<const PreparedCopy> PreparedCopies::Find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(copies_, key, &PreparedCopy::key);
  if (found == copies_.end()) return nullptr;
  copies_.splice(copies_.begin(), copies_, found);
  return copies_.front();
}

void PreparedCopies::Add(const std::string& key, const Buffer& contents,
                         Device::Reservation& room) {
  const auto evict = [weak = weak_from_this(), key] {
    if (const auto copies = weak.lock()) copies->EvictIfIdle(key);
  };
  PreparedCopy copy{key, contents, room.Cache(contents.size(), evict)};
  std::shared_ptr<const PreparedCopy> evicted;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(copies_, copy.key, &PreparedCopy::key) > 0) return;
  copies_.push_front(std::make_shared<const PreparedCopy>(std::move(copy)));
  if (copies_.size() <= kMostCopies) return;
  evicted = std::move(copies_.back());
  copies_.pop_back();
}

void PreparedCopies::EvictIfIdle(const std::string& key) {
  std::shared_ptr<const PreparedCopy> evicted;
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(copies_, key, &PreparedCopy::key);
  if (found == copies_.end() || found->use_count() > 1) return;
  evicted = std::move(*found);
  copies_.erase(found);
}

}  // namespace opkiln
