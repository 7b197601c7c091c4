// Accepts the connections of every port.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "service/host/clock.h"
#include "service/host/log.h"
#include "service/net/address.h"
#include "transport/descriptor.h"

namespace opkiln {

// Keeps connections from using up the process's descriptors, and silent ones from shutting out
// those that speak. A new connection waits here until it has sent its first bytes, and only then
// goes to its protocol. One that stays silent is dropped after a while, or as soon as a newer one
// needs its descriptor. If no descriptor can be freed that way, the newer one is closed.
//
// Thread-safe. It closes its ports when it is destroyed.
class Listener {
 public:
  struct Protocol {
    // Whether a connection has sent enough to be served. The bytes stay unread.
    std::function<bool(absl::string_view first_bytes)> has_spoken;
    // Takes over a socket that does not block, and that `listening` accepted. It runs on the
    // listener's thread.
    std::function<void(int socket, int listening)> adopt;
    // Whether it may use some of the spare descriptors, so that it answers when others cannot.
    bool is_vital = false;
  };

  // The connections may take all of `descriptors` but a spare quarter, or a spare 256.
  Listener(int descriptors, Duration longest_silence, Log log);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  // Gives the address as text, with the port that was picked in place of 0.
  absl::StatusOr<std::string> Listen(ListenAddress address, const Protocol& protocol);

 private:
  struct Port {
    Descriptor socket;
    Protocol protocol;
    // Its connections take only descriptors below this number.
    int ceiling;
  };

  struct Waiting {
    Descriptor socket;
    const Port* port;
    Time deadline;
  };

  uint64_t Watch(const Descriptor& socket, uint32_t events);
  void Run();
  void Accept(const Port& port);
  bool MakeRoom(int ceiling);
  // Hands a waiting connection to its protocol if it has spoken, and says so. At its last chance, a
  // silent one is closed.
  bool Hear(uint64_t key, bool is_last_chance);

  const int descriptors_;
  const Duration longest_silence_;
  const Log log_;
  const Descriptor epoll_;
  const Descriptor stop_;

  std::mutex mutex_;
  // Keys count upward, so the first of the waiting connections is the oldest.
  uint64_t next_key_ = 0;
  std::map<uint64_t, Port> ports_;
  std::map<uint64_t, Waiting> waiting_;
  std::vector<std::string> socket_files_;
  Time next_warning_;

  std::thread thread_;
};

}  // namespace opkiln
