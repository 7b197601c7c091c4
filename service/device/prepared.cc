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

PreparedCopies::Copies::iterator PreparedCopies::Position(const Origin& origin,
                                                          const std::string& recipe) {
  return std::ranges::find_if(
      copies_, [&](const auto& copy) { return copy->origin == origin && copy->recipe == recipe; });
}

std::shared_ptr<const PreparedCopy> PreparedCopies::Find(const Origin& origin,
                                                         const std::string& recipe) {
  const std::lock_guard lock(mutex_);
  const auto found = Position(origin, recipe);
  if (found == copies_.end()) return nullptr;
  copies_.splice(copies_.begin(), copies_, found);
  return copies_.front();
}

void PreparedCopies::Add(const Origin& origin, const std::string& recipe, const Buffer& contents,
                         Device::Reservation& room) {
  const auto evict = [weak = weak_from_this(), origin, recipe] {
    if (const auto copies = weak.lock()) copies->EvictIfIdle(origin, recipe);
  };
  PreparedCopy copy{origin, recipe, contents, room.Cache(contents.size(), evict)};
  std::shared_ptr<const PreparedCopy> evicted;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  if (Position(origin, recipe) != copies_.end()) return;
  copies_.push_front(std::make_shared<const PreparedCopy>(std::move(copy)));
  if (copies_.size() <= kMostCopies) return;
  evicted = std::move(copies_.back());
  copies_.pop_back();
}

void PreparedCopies::EvictIfIdle(const Origin& origin, const std::string& recipe) {
  std::shared_ptr<const PreparedCopy> evicted;
  const std::lock_guard lock(mutex_);
  const auto found = Position(origin, recipe);
  if (found == copies_.end() || found->use_count() > 1) return;
  evicted = std::move(*found);
  copies_.erase(found);
}

}  // namespace opkiln
