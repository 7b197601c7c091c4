#include "service/exec/blocking_call.h"

#include <algorithm>
#include <utility>

namespace opkiln {
namespace {

constexpr auto kCancellationPeriod = std::chrono::milliseconds(20);

}  // namespace

BlockingCall::BlockingCall(ServerCore& core, OutputCheck check_outputs)
    : core_(core),
      check_outputs_(std::move(check_outputs)),
      loop_([this] {
        const std::lock_guard lock(mutex_);
        has_posted_ = true;
        posted_.notify_one();
      }),
      call_(std::make_shared<Call>(core, loop_, static_cast<Call::Owner&>(*this))) {}

BlockingCall::~BlockingCall() {
  call_->Close();
  while (call_->is_on_workers()) RunPosted(Clock::now() + kCancellationPeriod);
}

Call& BlockingCall::Run(const CallSpec& spec, const absl::Status& checked,
                        const std::function<bool()>& is_cancelled) {
  call_->Start(spec, checked);
  call_->EndInput();
  call_->Advance();
  while (!call_->ended()) {
    const Time next_check = Clock::now() + kCancellationPeriod;
    const Time until = std::min(loop_.RunTimers().value_or(next_check), next_check);
    if (call_->ended() || RunPosted(until) || !is_cancelled()) continue;
    const absl::Status serving = core_.CheckServing();
    call_->Fail(serving.ok() ? absl::CancelledError("the client went away") : serving);
  }
  return *call_;
}

absl::Status BlockingCall::CheckOutputs(const Call& call) const {
  return check_outputs_ ? check_outputs_(call) : absl::OkStatus();
}

bool BlockingCall::RunPosted(Time until) {
  std::unique_lock lock(mutex_);
  if (!posted_.wait_until(lock, until, [this] { return std::exchange(has_posted_, false); }))
    return false;
  lock.unlock();
  loop_.RunPosted();
  return true;
}

}  // namespace opkiln
