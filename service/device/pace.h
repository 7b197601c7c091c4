// The least rate at which a client must move its bytes while its memory is in demand.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "service/host/clock.h"

namespace opkiln {

// Says whether one call's client lags. The least rate would move all that its stream holds within
// the stall timeout, so holding more takes a faster link, up to a ceiling. The call has a credit of
// time, which bytes add to and waiting on the client takes from. It lags while that is used up.
// Lagging is harmless until others wait: see Budget::OthersWait.
//
// Not thread-safe.
class Pace {
 public:
  // Totals so far.
  struct Reading {
    Time time;
    int64_t own_bytes = 0;
    // Of its whole stream, since its own bytes may be waiting behind those of other calls.
    int64_t stream_bytes = 0;
  };

  // How long others wait before a client that lags is cut off. It is also the most credit.
  static Duration Patience(Duration stall_timeout) { return stall_timeout / 6; }
  // How often to look at a client while memory is short.
  static Duration Period(Duration stall_timeout) { return stall_timeout / 120; }

  Pace(Duration stall_timeout, const Reading& start);

  // Accounts for the time since the last reading. Time that the server took is free.
  void Settle(const Reading& now, int64_t held_bytes, bool waited_on_client);

  bool lags() const { return credit_seconds_ <= 0; }
  // For messages: "under 2 MiB/s while it held 60 MiB".
  std::string DescribeLag() const;

 private:
  double LeastRate() const;

  Duration stall_timeout_;
  Reading last_;
  double credit_seconds_;
  int64_t held_bytes_ = 0;
  // The bytes of other calls that have counted for this one.
  int64_t borrowed_bytes_ = 0;
};

// The clients that were lately cut off for lagging. They cannot take the memory straight back from
// those who waited for it. Thread-safe.
class Laggards {
 public:
  explicit Laggards(Duration term) : term_(term) {}

  void Add(const std::string& client, int64_t held_bytes, Time now);
  // Refuses a demand of such a client for over half as much as it held.
  absl::Status Check(absl::FunctionRef<std::string()> client, int64_t bytes, Time now) const;

 private:
  struct Bar {
    Time until;
    int64_t most_bytes = 0;
  };

  const Duration term_;
  // When the last bar ends, so that most calls need no lock.
  std::atomic<Time> until_{};
  mutable std::mutex mutex_;
  absl::flat_hash_map<std::string, Bar> bars_;
  size_t swept_size_ = 0;
};

}  // namespace opkiln
