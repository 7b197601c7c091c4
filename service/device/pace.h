// The least rate at which a client must move its bytes while its memory is in demand.
#pragma once

#include <cstdint>
#include <string>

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

  bool lags() const { return credit_seconds_ <= -Grace(); }
  // For messages: "under 2 MiB/s while it held 60 MiB".
  std::string DescribeLag() const;

 private:
  double LeastRate() const;
  // Bytes count when their message is whole, so a client may be one message in debt. In seconds.
  double Grace() const;

  Duration stall_timeout_;
  Reading last_;
  double credit_seconds_;
  int64_t held_bytes_ = 0;
  // The bytes of other calls that have counted for this one.
  int64_t borrowed_bytes_ = 0;
};

}  // namespace opkiln
