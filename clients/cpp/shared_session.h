// A client's session in shared memory. transport/session_socket.h has the protocol.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "clients/cpp/deadline.h"
#include "opkiln/v1/kiln.pb.h"
#include "transport/ring_pipe.h"
#include "transport/session_socket.h"

namespace opkiln::inline client {

// The socket on which memory files reach the server. Each request waits for its answer, which takes
// microseconds unless the server hangs. Whatever fails, the caller has a way that needs no shared
// memory, so no failure has a reason. Thread-safe.
class SharedSession {
 public:
  // Null unless the server of `offer` is on this host, and `target` leads straight to it.
  static std::shared_ptr<SharedSession> Open(const std::string& target,
                                             const v1::OpenSharedMemoryResponse& offer,
                                             Clock::time_point deadline);

  explicit SharedSession(Descriptor socket) : socket_(std::move(socket)) {}

  // Gives the region's number, or 0.
  uint64_t Attach(const Descriptor& file, Clock::time_point deadline);
  void Detach(uint64_t region);
  std::optional<transport::RingPipe> OpenStream(Clock::time_point deadline);

  // Whether the server is known to have gone.
  bool is_broken() const { return is_broken_; }
  // Finds out, after one of its streams has ended.
  void CheckSocket();

 private:
  struct Answer {
    transport::SessionAnswer fields;
    Descriptor file;
  };

  std::optional<Answer> Ask(const transport::SessionRequest& request, const Descriptor& file,
                            Clock::time_point deadline);
  std::optional<Answer> AwaitAnswer(Clock::time_point deadline);

  const Descriptor socket_;
  std::atomic<bool> is_broken_ = false;
  std::timed_mutex mutex_;
  // The request whose answer did not come in time, and is the next to come.
  std::optional<transport::SessionRequest::Kind> unanswered_;
};

}  // namespace opkiln::inline client
