#include "service/host/event_loop.h"

namespace opkiln {

void EventLoop::Timer::Set(Time due) {
  Cancel();
  entry_ = loop_.timers_.emplace(due, this);
}

void EventLoop::Timer::Cancel() {
  if (entry_) loop_.timers_.erase(*entry_);
  entry_.reset();
}

void EventLoop::Inbox::Post(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  posted_.push_back(std::move(work));
  if (posted_.size() == 1 && wake_) wake_();
}

void EventLoop::StopWaking() {
  const std::lock_guard lock(inbox_->mutex_);
  inbox_->wake_ = nullptr;
}

void EventLoop::RunPosted() {
  std::vector<std::function<void()>> batch;
  {
    const std::lock_guard lock(inbox_->mutex_);
    batch.swap(inbox_->posted_);
  }
  for (const auto& work : batch) work();
}

std::optional<Time> EventLoop::RunTimers() {
  while (!timers_.empty()) {
    const auto [due, timer] = *timers_.begin();
    if (due > Clock::now()) return due;
    timer->Cancel();
    // A copy, since ringing may destroy the timer.
    const std::function<void()> ring = timer->ring_;
    ring();
  }
  return std::nullopt;
}

}  // namespace opkiln
