// Waiting on a completion queue without going to sleep for a moment's wait.
#pragma once

#include <chrono>

#include "grpcpp/completion_queue.h"
#include "transport/polling.h"

namespace opkiln::transport {

// Polls first, as long as that pays. One thread at a time may use it.
class EagerWaiter {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // As AsyncNext. The least time means not to wait, and the greatest is no limit.
  grpc::CompletionQueue::NextStatus Next(grpc::CompletionQueue& queue, void** tag, bool* ok,
                                         Time deadline);

 private:
  PollingPolicy policy_;
};

// The same time on gRPC's monotonic clock.
gpr_timespec ToDeadline(EagerWaiter::Time deadline);

}  // namespace opkiln::transport
