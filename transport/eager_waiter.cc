#include "transport/eager_waiter.h"

namespace opkiln::transport {
namespace {

using Clock = std::chrono::steady_clock;

}  // namespace

gpr_timespec ToDeadline(EagerWaiter::Time deadline) {
  if (deadline == EagerWaiter::Time::max()) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  const EagerWaiter::Time now = Clock::now();
  if (deadline <= now) return gpr_inf_past(GPR_CLOCK_MONOTONIC);
  const std::chrono::nanoseconds left = deadline - now;
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(left.count(), GPR_TIMESPAN));
}

grpc::CompletionQueue::NextStatus EagerWaiter::Next(grpc::CompletionQueue& queue, void** tag,
                                                    bool* ok, Time deadline) {
  if (!policy_.ShouldPoll()) return queue.AsyncNext(tag, ok, ToDeadline(deadline));
  const Time end = Clock::now() + PollingPolicy::kLongestPoll;
  for (bool is_first = true;; is_first = false) {
    const auto status = queue.AsyncNext(tag, ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
    if (status != grpc::CompletionQueue::TIMEOUT) {
      if (!is_first) policy_.NotePaid();
      return status;
    }
    const Time now = Clock::now();
    if (now >= deadline) return status;
    if (now >= end) break;
  }
  policy_.NoteInVain();
  return queue.AsyncNext(tag, ok, ToDeadline(deadline));
}

}  // namespace opkiln::transport
