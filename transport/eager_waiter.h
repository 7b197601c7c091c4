// Waiting on a completion queue without going to sleep for a moment's wait.
#pragma once

#include <chrono>

#include "grpcpp/completion_queue.h"

namespace opkiln::transport {

// Waking a thread takes longer than a small call does. So this polls for a moment before it sleeps,
// and ever more rarely while that is in vain, as when the other end needs this very CPU. One thread
// at a time may use it.
class EagerWaiter {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // As AsyncNext. The least time means not to wait, and the greatest is no limit.
  grpc::CompletionQueue::NextStatus Next(grpc::CompletionQueue& queue, void** tag, bool* ok,
                                         Time deadline);

 private:
  // How many waits sleep at once after a poll in vain, and how many of those are left.
  int penalty_ = 0;
  int sleeps_left_ = 0;
};

// The same time on gRPC's monotonic clock.
gpr_timespec ToDeadline(EagerWaiter::Time deadline);

}  // namespace opkiln::transport
