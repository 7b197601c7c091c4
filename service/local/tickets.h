// What lets a caller that has passed gRPC's checks open a session in shared memory.
#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "service/access/gate.h"
#include "service/host/clock.h"
#include "transport/session_socket.h"

namespace opkiln::local {

// A session's socket has no TLS and sees no token. The ticket shows the server who calls, and its
// proof shows the client that the socket is that server's. Thread-safe.
class Tickets {
 public:
  struct Ticket {
    transport::Secret secret{};
    transport::Secret proof{};
    RequestInfo caller;
    Time expires;
  };

  Ticket Issue(const RequestInfo& caller);
  // Each ticket serves once.
  std::optional<Ticket> Redeem(const transport::Secret& secret);

 private:
  std::mutex mutex_;
  // The oldest first.
  std::deque<Ticket> open_;
};

transport::Secret RandomSecret();

}  // namespace opkiln::local
