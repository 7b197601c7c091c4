// Keeps the calls of a stream from jamming a proxy.
//
// HAProxy stops reading a connection whose buffers are full, and then misses the HTTP/2 window
// updates on it. Suppose that inputs fill it from the client while the same stream's results fill
// it from the replica. Each direction then waits for an update that is stuck in the other, for
// ever.
//
// Two rules exclude that, whatever the sizes and the windows. The proxy has the replica hold a
// call's results until its inputs are complete, so the inputs of a call that is alone on its stream
// always drain. And calls that follow an unanswered one must together fit the proxy's buffer, so
// they can wait there without stopping the connection.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "opkiln/client.h"

namespace opkiln::inline client {

// The bytes that a proxy can hold of one client's inputs. Until a response tells whether there is a
// proxy, it has no room. Thread-safe.
class ProxyBuffer {
 public:
  // From the headers of a response: the proxy's figure, or nothing if there is no proxy.
  void SetCapacity(std::optional<int64_t> bytes) { capacity_ = bytes.value_or(kNoProxy); }

  bool is_known() const { return capacity_ != kUnknown; }
  bool is_absent() const { return capacity_ == kNoProxy; }

  bool TryReserve(int64_t bytes);
  void Release(int64_t bytes) { reserved_ -= bytes; }

 private:
  static constexpr int64_t kUnknown = -1;
  static constexpr int64_t kNoProxy = -2;

  std::atomic<int64_t> capacity_ = kUnknown;
  std::atomic<int64_t> reserved_ = 0;
};

// The unanswered calls of one gRPC stream, and their share of the proxy's buffer. A call that finds
// no room waits only for the calls of its own stream, never for another thread.
class Backlog {
 public:
  // The buffer must outlive it.
  explicit Backlog(ProxyBuffer& buffer) : buffer_(buffer) {}
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;
  ~Backlog() { Clear(); }

  // Whether the call may be sent, which stays true once it is. Ids must not fall. `bytes` gives the
  // size of all its messages.
  bool Admit(CallId id, absl::FunctionRef<int64_t()> bytes);

  // The latest call that was admitted alone, at any size. No call may overtake its inputs.
  CallId unbounded_call() const { return unbounded_call_; }

  // Call it when the call's last response has come, even if the call was abandoned.
  void OnAnswered(CallId id, bool succeeded);
  // Forgets a call that will never be sent.
  void Withdraw(CallId id);
  // Forgets every call, after the stream has gone.
  void Clear();

 private:
  void Release(int64_t bytes);

  ProxyBuffer& buffer_;
  std::map<CallId, int64_t> unanswered_;  // The bytes that each call has reserved.
  // A failure may overtake its call's inputs. Their bytes stay reserved until the server answers a
  // call past this id, which was sent after them.
  std::deque<std::pair<CallId, int64_t>> draining_;
  CallId last_admitted_ = 0;
  CallId unbounded_call_ = 0;
  int64_t reserved_ = 0;
};

}  // namespace opkiln::inline client
