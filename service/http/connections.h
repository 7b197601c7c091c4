// Keeps slow and idle connections from taking what others need.
#pragma once

#include <cstdint>
#include <list>
#include <mutex>

#include "absl/status/status.h"
#include "service/host/clock.h"

namespace opkiln::http {

// Each connection has a thread, and holds the body of its request or of its response. Both are
// bounded over all connections. At either bound, those that wait for their clients are cut off: for
// a new connection the one that has been quiet for longest, and for bytes those that have held
// theirs for longer than the patience.
//
// Thread-safe. It must outlive its connections.
class Connections {
 public:
  struct Limits {
    int connections = 0;
    int64_t bytes = 0;
    Duration patience{};
  };

  class Connection {
   public:
    // The socket must stay open for as long as this lasts.
    Connection(Connections& all, int socket);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    // It has just moved, and now waits for its client or for the server.
    void AwaitClient() { Wait(/*is_for_client=*/true); }
    void AwaitServer() { Wait(/*is_for_client=*/false); }

    // From now on it holds so many bytes in all. A small body is never refused.
    absl::Status Hold(int64_t bytes);

   private:
    void Wait(bool is_for_client);
    // It needs the lock.
    void CutOff();

    Connections& all_;
    const int socket_;
    std::list<Connection*>::iterator place_;
    bool awaits_client_ = true;
    bool is_cut_off_ = false;
    int64_t bytes_ = 0;
    // When it began to hold its bytes, or to wait for its client with them.
    Time since_;
  };

  explicit Connections(const Limits& limits) : limits_(limits) {}

 private:
  const Limits limits_;
  std::mutex mutex_;
  // Those that have not been cut off. The one that moved last is last.
  std::list<Connection*> open_;
  int64_t bytes_ = 0;
};

}  // namespace opkiln::http
