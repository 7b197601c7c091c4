// Watches the client of a graph's upload or download, as a Call watches its own.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "service/exec/executor.h"

namespace opkiln {

// Cancels a blocking transfer whose client stalls, or lags while others need its memory. Its
// methods are for the transfer's thread.
class TransferGuard {
 public:
  struct Client {
    // As Call::Owner::ClientName.
    std::string name;
    // Ends the transfer, from any thread.
    std::function<void()> cancel;
  };

  TransferGuard(Executor& executor, Client client);

  // `move` reads or writes one message, whose bytes then go to Count.
  bool Await(absl::FunctionRef<bool()> move);
  void Count(int64_t bytes);

  // Refuses a client that was just cut off.
  absl::Status CheckMayReserve(int64_t bytes) const;
  // From now on, the transfer holds a reservation.
  void Reserve(const Device& device, int64_t bytes);
  // From now on, it keeps a graph's weights alive. They are in nobody's way until the graph goes.
  void Pin(const std::shared_ptr<const HeldGraph>& graph);

 private:
  // These need the lock.
  void Start(const Device& device, int64_t bytes);
  void Settle();
  bool IsInTheWay(Time now) const;

  void Look();

  Executor& executor_;
  const Client client_;
  std::mutex mutex_;
  std::optional<Time> waits_since_;
  int64_t moved_bytes_ = 0;
  const Device* device_ = nullptr;
  int64_t held_bytes_ = 0;
  std::optional<std::weak_ptr<const HeldGraph>> pinned_;
  std::optional<Pace> pace_;
  // Last, so that it stops first.
  Periodic watcher_;
};

}  // namespace opkiln
