#include "service/exec/transfer_guard.h"

namespace opkiln {

TransferGuard::TransferGuard(Duration stall_timeout, std::function<void()> cancel)
    : stall_timeout_(stall_timeout),
      cancel_(std::move(cancel)),
      watcher_(Pace::Period(stall_timeout), [this] { Look(); }) {}

bool TransferGuard::Await(absl::FunctionRef<bool()> move) {
  std::unique_lock lock(mutex_);
  Settle();
  waits_since_ = Clock::now();
  lock.unlock();
  const bool moved = move();
  lock.lock();
  Settle();
  waits_since_.reset();
  return moved;
}

void TransferGuard::Count(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  moved_bytes_ += bytes;
}

void TransferGuard::Reserve(const Device& device, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  Start(device, bytes);
}

void TransferGuard::Pin(const std::shared_ptr<const LoadedGraph>& graph) {
  const std::lock_guard lock(mutex_);
  pinned_ = graph;
  Start(*graph->devices.front(), graph->weight_bytes());
}

void TransferGuard::Start(const Device& device, int64_t bytes) {
  device_ = &device;
  held_bytes_ = bytes;
  pace_.emplace(stall_timeout_, Pace::Reading{Clock::now(), moved_bytes_});
}

void TransferGuard::Settle() {
  if (pace_) pace_->Settle({Clock::now(), moved_bytes_}, held_bytes_, waits_since_.has_value());
}

bool TransferGuard::IsInTheWay(Time now) const {
  const Budget& budget = device_->budget();
  if (!pinned_) return budget.OthersWait(this, now);
  return pinned_->expired() && (budget.OthersWait(this, now) || budget.RefusesForResidents(now));
}

void TransferGuard::Look() {
  const std::lock_guard lock(mutex_);
  if (!waits_since_) return;
  Settle();
  const Time now = Clock::now();
  const bool is_too_slow = pace_ && pace_->lags() && IsInTheWay(now);
  if (is_too_slow) device_->HonourOldestClaim(now);
  if (is_too_slow || now >= *waits_since_ + stall_timeout_) cancel_();
}

}  // namespace opkiln
