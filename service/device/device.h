// One simulated device: a SoC, a memory budget and a bounded queue.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/soc/soc.h"
#include "kernels/tensor/byte_size.h"
#include "service/host/clock.h"

namespace opkiln {

// Thread-safe. It must outlive its reservations.
class Device {
 public:
  struct Limits {
    int64_t memory_bytes = 0;
    // Calls that wait for memory or for a worker.
    int queue_calls = 0;
    // The payloads of calls that wait for memory.
    int64_t queue_bytes = 64 * kMiB;
    // Jobs past this many count as waiting.
    int workers = 1;
  };

  // What a call needs, known from its header alone.
  struct Demand {
    int64_t bytes = 0;
    // The part of it that arrives even while the call waits.
    int64_t payload_bytes = 0;
    bool needs_worker = false;
  };

  struct Usage {
    int64_t used = 0;
    int64_t resident = 0;
    int64_t peak = 0;
    int64_t queued = 0;
    Duration busy{};
  };

  // Memory, or a place in the queue for it, until it is destroyed.
  class Reservation {
   public:
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    // Whether it had to queue. If so, its `on_turn` is called later.
    bool waited() const { return waited_; }
    int64_t bytes() const { return demand_.bytes; }

    // Splits off a part of granted memory, for a tensor that stays.
    std::unique_ptr<Reservation> Keep(int64_t bytes);

   private:
    friend class Device;
    enum class State : uint8_t { kWaiting, kGranted, kResident, kRefused };
    Reservation(Device& device, Demand demand, State state)
        : device_(device), demand_(demand), state_(state), waited_(state == State::kWaiting) {}

    Device& device_;
    Demand demand_;
    State state_;
    const bool waited_;
    std::function<void(absl::Status)> on_turn_;
  };

  Device(std::string name, const Soc& soc, Limits limits)
      : name_(std::move(name)), soc_(soc), limits_(limits) {}

  // Grants the memory, queues for it, or refuses at once.
  //
  // `held_by_caller` gives the memory that only the caller's own reading can free, which it must
  // not wait for. `on_turn` is called from any thread when a queued reservation is granted, or can
  // no longer be, and may race with the reservation's end.
  absl::StatusOr<std::unique_ptr<Reservation>> Admit(const Demand& demand,
                                                     absl::FunctionRef<int64_t()> held_by_caller,
                                                     std::function<void(absl::Status)> on_turn);

  // Likewise for what is no call, on a thread that may wait for `patience`. Errors call it `user`.
  absl::StatusOr<std::unique_ptr<Reservation>> AwaitRoom(absl::string_view user, int64_t bytes,
                                                         Duration patience);

  // Counts jobs that were handed to the workers and are not done.
  void AddJobs(int count);
  // Calls `tiles`, and counts the device as busy meanwhile.
  void Run(absl::FunctionRef<void()> tiles);

  const std::string& name() const { return name_; }
  const Soc& soc() const { return soc_; }
  int64_t capacity() const { return limits_.memory_bytes; }
  Usage usage() const;

 private:
  // These need the lock.
  int64_t Queued() const;
  bool FitsNow(int64_t bytes, bool others_wait) const;
  absl::Status CheckFitsEver(int64_t bytes, absl::string_view user = "the call") const;
  absl::Status CheckMayWait(const Demand& demand, int64_t held_by_caller) const;
  absl::Status QueueFull() const;
  void Charge(int64_t bytes);
  // Gives waiting calls their turn, and releases the lock before it tells them.
  void ServeQueue(std::unique_lock<std::mutex> lock);

  const std::string name_;
  const Soc& soc_;
  const Limits limits_;
  mutable std::mutex mutex_;
  Usage usage_;
  std::list<Reservation*> waiting_;
  int64_t waiting_payload_bytes_ = 0;
  int jobs_ = 0;
  int running_ = 0;
  Time busy_since_;
};

}  // namespace opkiln
