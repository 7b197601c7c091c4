#include "service/exec/transfer_guard.h"

namespace opkiln {

TransferGuard::TransferGuard(Executor& executor, Client client)
    : executor_(executor),
      client_(std::move(client)),
      watcher_(Pace::Period(executor.stall_timeout()), [this] { Look(); }) {}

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

absl::Status TransferGuard::CheckMayReserve(int64_t bytes) const {
  return executor_.laggards().Check([&] { return client_.name; }, bytes, Clock::now());
}

void TransferGuard::Reserve(const Device& device, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  Start(device, bytes);
}

void TransferGuard::Pin(const std::shared_ptr<const HeldGraph>& graph) {
  const std::lock_guard lock(mutex_);
  pinned_ = graph;
  Start(*graph->devices.front(), graph->weight_bytes());
}

void TransferGuard::Start(const Device& device, int64_t bytes) {
  device_ = &device;
  held_bytes_ = bytes;
  pace_.emplace(executor_.stall_timeout(), Pace::Reading{Clock::now(), moved_bytes_});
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
  if (is_too_slow) executor_.laggards().Add(client_.name, held_bytes_, now);
  if (is_too_slow || now >= *waits_since_ + executor_.stall_timeout()) client_.cancel();
}

}  // namespace opkiln
