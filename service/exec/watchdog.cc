#include "service/exec/watchdog.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace opkiln {
namespace {

absl::string_view WhatTheClientDid(Watchdog::Wait wait) {
  return wait == Watchdog::Wait::kInput ? "sent" : "read";
}

}  // namespace

void Watchdog::ChargeElapsed(Time now, const Observation& call, bool waited_on_client) {
  pace_.Settle({now, call.own_bytes, call.stream_bytes}, call.stream_held_bytes + orphaned_bytes_,
               waited_on_client);
}

absl::Status Watchdog::CheckPace(Time now, const Observation& call) const {
  if (call.device == nullptr || call.waits_for == Wait::kServer || !pace_.lags()) {
    return absl::OkStatus();
  }
  const Budget& budget = call.device->budget();
  const bool is_in_the_way =
      (call.reserved_bytes + orphaned_bytes_ > 0 && budget.OthersWait(call.stream, now)) ||
      (orphaned_bytes_ > 0 && budget.RefusesForResidents(now));
  if (!is_in_the_way) return absl::OkStatus();
  call.device->HonourOldestClaim(now);
  return absl::DeadlineExceededError(
      absl::StrCat("the call was too slow: its client ", WhatTheClientDid(call.waits_for), " ",
                   pace_.DescribeLag(), ", and other calls needed the memory"));
}

absl::Status Watchdog::Check(Time now, const Observation& call) {
  const bool waits_on_client = call.waits_for != Wait::kServer;
  if (!waits_on_client) NoteProgress(now);
  // If the check is late, this thread has not been reading either.
  ChargeElapsed(check_due_, call, waits_on_client);
  ChargeElapsed(now, call, /*waited_on_client=*/false);
  if (timeout_ && now >= started_ + *timeout_) {
    return absl::DeadlineExceededError("the call ran past its timeout of " + ToSetting(*timeout_));
  }
  if (now >= last_moved_ + stall_timeout_) {
    return absl::DeadlineExceededError(absl::StrCat("the call stalled: its client ",
                                                    WhatTheClientDid(call.waits_for),
                                                    " no byte for ", ToSetting(stall_timeout_)));
  }
  return CheckPace(now, call);
}

Time Watchdog::ScheduleCheck(Time now, const Observation& call) {
  // A shortage that starts before the next check has not outlasted the patience by then.
  const bool is_short = call.device != nullptr && call.device->budget().IsShort(now);
  const Duration period = is_short ? Pace::Period(stall_timeout_) : Pace::Patience(stall_timeout_);
  check_due_ = std::min(last_moved_ + stall_timeout_, now + period);
  if (timeout_) check_due_ = std::min(check_due_, started_ + *timeout_);
  return check_due_;
}

}  // namespace opkiln
