// Watches the client of a graph's upload or download, as a Call watches its own.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"
#include "service/device/pace.h"
#include "service/host/periodic.h"
#include "service/models/loaded_graph.h"

namespace opkiln {

// Cancels a blocking transfer whose client stalls, or lags while others need its memory. Its
// methods are for the transfer's thread.
class TransferGuard {
 public:
  // `cancel` ends the transfer, from any thread.
  TransferGuard(Duration stall_timeout, std::function<void()> cancel);

  // `move` reads or writes one message, whose bytes then go to Count.
  bool Await(absl::FunctionRef<bool()> move);
  void Count(int64_t bytes);

  // From now on, the transfer holds a reservation.
  void Reserve(const Device& device, int64_t bytes);
  // From now on, it keeps a graph's weights alive. They are in nobody's way until the graph goes.
  void Pin(const std::shared_ptr<const LoadedGraph>& graph);

 private:
  // These need the lock.
  void Start(const Device& device, int64_t bytes);
  void Settle();
  bool IsInTheWay(Time now) const;

  void Look();

  const Duration stall_timeout_;
  const std::function<void()> cancel_;
  std::mutex mutex_;
  std::optional<Time> waits_since_;
  int64_t moved_bytes_ = 0;
  const Device* device_ = nullptr;
  int64_t held_bytes_ = 0;
  std::optional<std::weak_ptr<const LoadedGraph>> pinned_;
  std::optional<Pace> pace_;
  // Last, so that it stops first.
  Periodic watcher_;
};

}  // namespace opkiln
