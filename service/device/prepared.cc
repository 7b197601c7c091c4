#include "service/device/prepared.h"

#include <algorithm>
#include <atomic>

namespace opkiln {
namespace {

// A matrix, its transpose, and the sums of each one's columns.
constexpr size_t kMostCopies = 4;
// Plans of one graph for other shapes, or on other devices, may read other copies.
constexpr size_t kMostHints = 8;

uint64_t NextId() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

}  // namespace

PreparedCopies::PreparedCopies() : id_(NextId()) {}

PreparedCopies::Copies::iterator PreparedCopies::Position(const Origin& origin,
                                                          const std::string& recipe) {
  return std::ranges::find_if(copies_, [&](const auto& copy) { return copy->Is(origin, recipe); });
}

std::shared_ptr<const PreparedCopy> PreparedCopies::Find(const Origin& origin,
                                                         const std::string& recipe) {
  const std::lock_guard lock(mutex_);
  const auto found = Position(origin, recipe);
  if (found == copies_.end()) return nullptr;
  (*found)->last_used = Clock::now();
  return *found;
}

void PreparedCopies::Add(const Origin& origin, const std::string& recipe, const Buffer& contents,
                         Device::Reservation& room) {
  const auto evict = [weak = weak_from_this(), origin, recipe] {
    if (const auto copies = weak.lock()) copies->EvictIfIdle(origin, recipe);
  };
  // Whichever copy ends up here is freed after the lock is released.
  auto copy = std::make_shared<const PreparedCopy>(origin, recipe, contents,
                                                   room.Cache(contents.size(), evict));
  const std::lock_guard lock(mutex_);
  if (Position(origin, recipe) != copies_.end()) return;
  if (copies_.size() < kMostCopies) {
    copies_.push_back(std::move(copy));
  } else {
    copy.swap(*std::ranges::min_element(copies_, {},
                                        [](const auto& each) { return each->last_used.load(); }));
  }
}

std::vector<std::shared_ptr<const PreparedCopies::Hints>> PreparedCopies::RecentHints() const {
  const std::lock_guard lock(mutex_);
  return hints_;
}

void PreparedCopies::AddHints(Hints hints) {
  auto list = std::make_shared<const Hints>(std::move(hints));
  const std::lock_guard lock(mutex_);
  if (hints_.size() < kMostHints) hints_.emplace_back();
  list.swap(hints_.back());
  std::ranges::rotate(hints_, hints_.end() - 1);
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
