// One simulated device: a SoC, and its part of a memory budget.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/soc/soc.h"
#include "kernels/tensor/byte_size.h"
#include "service/device/budget.h"
#include "service/host/clock.h"

namespace opkiln {

// Thread-safe. It must outlive its reservations.
class Device {
 public:
  using Demand = Budget::Demand;
  using Reservation = Budget::Reservation;

  struct Limits {
    int64_t memory_bytes = 0;
    // Calls that wait for memory or for a worker.
    int queue_calls = 0;
    // The payloads of calls that wait for memory.
    int64_t queue_bytes = 64 * kMiB;
    // Jobs past this many count as waiting.
    int workers = 1;
  };

  struct Usage : Budget::Usage {
    Duration busy{};
  };

  // It takes up to `limits.memory_bytes` of `budget`, which must outlive it.
  Device(std::string name, const Soc& soc, const Limits& limits, Budget& budget);

  // As Budget::Admit.
  absl::StatusOr<std::unique_ptr<Reservation>> Admit(const Demand& demand,
                                                     absl::FunctionRef<int64_t()> held_by_stream,
                                                     std::function<void(absl::Status)> on_turn) {
    return budget_.Admit(account_, demand, held_by_stream, std::move(on_turn));
  }

  // Likewise for what is no call, on a thread that may wait for `patience`.
  absl::StatusOr<std::unique_ptr<Reservation>> AwaitRoom(const Demand& demand, Duration patience);

  // As Budget::HonourOldestClaim.
  void HonourOldestClaim(Time now) const { budget_.HonourOldestClaim(now); }

  // Counts jobs that were handed to the workers and are not done.
  void AddJobs(int count) { account_.jobs += count; }
  // The device counts as busy while any work that has started has not ended. Both give the time.
  Time StartWork();
  Time EndWork();

  // If so, what is resident on either is there for both, and is charged once.
  bool SharesMemoryWith(const Device& other) const { return &budget_ == &other.budget_; }

  const std::string& name() const { return account_.name; }
  const Soc& soc() const { return soc_; }
  const Budget& budget() const { return budget_; }
  Usage usage() const;

 private:
  const Soc& soc_;
  Budget& budget_;
  Budget::Account account_;
  mutable std::mutex mutex_;
  int running_ = 0;
  Time busy_since_;
  Duration busy_{};
};

}  // namespace opkiln
