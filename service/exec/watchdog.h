// Ends a call that runs past its timeout, or whose client stalls or is too slow.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "service/device/device.h"
#include "service/device/pace.h"

namespace opkiln {

// Keeps one call's clocks. The call shows it how things stand, at each change and whenever a check
// is due. Time that the call spends waiting for the server counts against its timeout alone.
//
// Not thread-safe.
class Watchdog {
 public:
  enum class Wait : uint8_t { kServer, kInput, kOutput };

  struct Observation {
    // What the call is waiting for.
    Wait waits_for = Wait::kServer;
    // The bytes that have come and gone, for the call and for its whole stream.
    int64_t own_bytes = 0;
    int64_t stream_bytes = 0;
    // The memory that all the stream's calls hold.
    int64_t stream_held_bytes = 0;
    // These are set once the call is admitted.
    const Device* device = nullptr;
    int64_t reserved_bytes = 0;
    const void* stream = nullptr;
  };

  Watchdog(Duration stall_timeout, Time started, int64_t stream_bytes)
      : stall_timeout_(stall_timeout),
        started_(started),
        last_moved_(started),
        pace_(stall_timeout, {.time = started, .stream_bytes = stream_bytes}) {}

  void set_timeout(std::optional<Duration> timeout) { timeout_ = timeout; }
  // The call holds this much resident memory that would be free without it.
  void set_orphaned_bytes(int64_t bytes) { orphaned_bytes_ = bytes; }

  // The call has moved on, or bytes have moved that its own must wait behind.
  void NoteProgress(Time time) { last_moved_ = std::max(last_moved_, time); }
  // Charges the time since the last change to the client, or else to the server.
  void ChargeElapsed(Time now, const Observation& call, bool waited_on_client);

  // Fails if the client is too slow for the memory that others need.
  absl::Status CheckPace(Time now, const Observation& call) const;
  // Checks the timeout, the stall limit and the pace.
  absl::Status Check(Time now, const Observation& call);
  // Says when the next check is due.
  Time ScheduleCheck(Time now, const Observation& call);

 private:
  const Duration stall_timeout_;
  const Time started_;
  std::optional<Duration> timeout_;
  Time last_moved_;
  Time check_due_;
  Pace pace_;
  int64_t orphaned_bytes_ = 0;
};

}  // namespace opkiln
