// The calls in flight on one stream.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "clients/cpp/backlog.h"
#include "clients/cpp/channel.h"
#include "clients/cpp/event_queue.h"
#include "clients/cpp/exchange.h"
#include "opkiln/client.h"

namespace opkiln::inline client {

// Implements a Stream, and has the same contract. It decides which message to send next, hands each
// response to its call, and enforces the calls' deadlines.
class Pipeline {
 public:
  Pipeline(std::shared_ptr<Channel> channel, Route route)
      : channel_(std::move(channel)),
        route_(std::move(route)),
        backlog_(channel_->proxy_buffer()) {}

  // The call ends by `latest`, even if its timeout is longer.
  CallId Submit(Call call, Clock::time_point latest = kNever);
  std::optional<FinishedCall> WaitUntil(Clock::time_point deadline);
  void Cancel(CallId id);
  int64_t pending() const { return static_cast<int64_t>(calls_.size() + finished_.size()); }

  // Whether the next call would use a stream that is open already.
  bool connected() const { return transport_ != nullptr; }

  // From now on, a call that misses its graph starts a lookup, so that later calls find the graph.
  void FollowNames() { next_lookup_ = Clock::now(); }

  // Lets a StreamGroup wait on `queue` in place of WaitUntil. Call it before the first Submit.
  void Share(std::shared_ptr<EventQueue> queue) { queue_ = std::move(queue); }
  // Handles an event of the transport. Call it without one once next_wakeup() has come.
  void Step(std::optional<Transport::Event> event);
  std::optional<FinishedCall> TakeFinished();
  Clock::time_point next_wakeup() const {
    return awaits_lease_ ? Clock::time_point::min() : next_deadline();
  }

 private:
  struct Unfinished {
    Exchange exchange;
    Clock::time_point submitted;
    Clock::time_point deadline;
    bool is_placed = false;  // What IsPlaced said when the call was opened.
  };
  using Calls = std::map<CallId, Unfinished>;

  Clock::time_point next_deadline() const {
    return deadlines_.empty() ? kNever : deadlines_.begin()->first;
  }

  void WriteNext();
  // Whether to hold new calls back for a batch, since each further response may bring another call.
  bool WaitsForBatch() const;
  bool CanBatch(Calls::const_iterator call) const;
  bool CanOpen(Calls::iterator call);
  wire::MessageWriter Open(Calls::iterator call, bool ask_first);
  // Opens this call, and in a batch with it any small ones that follow.
  void WriteHeaders(Calls::iterator first, bool ask_first);
  // Makes the transport lead where the call must go. False while open calls hold it elsewhere.
  bool ConnectFor(const Unfinished& call);
  // Moves to a stream in shared memory, unless the server refuses one.
  void ConnectThrough(const std::shared_ptr<SharedHeap>& heap, Clock::time_point deadline);
  void Write(wire::MessageWriter message) { transport_->Write(std::move(message), false); }
  void Receive(const absl::StatusOr<wire::Frame>& frame, const v1::StreamResponse& fields);
  void ReceiveBatch(const v1::StreamResponse& batch);
  // Renews the lease on the graph's name that the next call to open is waiting for.
  void RenewNextLease();
  // Refuses the result of a graph that has been replaced.
  absl::StatusOr<Result> TakeResult(Unfinished& call, const v1::Stats& stats);
  // Looks up a graph that the call may have missed, and returns the error to report.
  absl::Status LookUpAfter(const Unfinished& call, absl::Status error);
  void LearnReplica(const absl::StatusOr<Result>& result);
  void ExpireCalls();

  // Ends a call that the server has ended, or has never heard of.
  void Finish(Calls::iterator call, absl::StatusOr<Result> result);
  // Ends a call that the server may still be working on.
  void Abandon(Calls::iterator call, absl::Status why);
  // Drops the stream, and fails the calls that are left.
  void Disconnect(const absl::Status& why);

  std::shared_ptr<Channel> channel_;
  Route route_;  // Its replica is where `transport_` leads, as far as is known.
  std::shared_ptr<EventQueue> queue_ = std::make_shared<EventQueue>();
  std::unique_ptr<Transport> transport_;
  // The heap whose session has been asked for a stream, and whether `transport_` is that stream.
  std::weak_ptr<SharedHeap> tried_heap_;
  bool is_shared_ = false;
  Backlog backlog_;                         // The unanswered calls on `transport_`.
  Clock::time_point next_lookup_ = kNever;  // The soonest that LookUpAfter may look again.
  bool awaits_lease_ = false;  // The next Step must call RenewNextLease, which may block.

  CallId last_id_ = 0;
  Calls calls_;
  CallId sending_ = 0;            // No call before this one has anything left to send.
  CallId last_opened_ = 0;        // Calls are opened in order.
  int open_calls_ = 0;            // How many of `calls_` have had their header sent.
  Clock::time_point busy_until_;  // Until then, large calls ask before they send their inputs.
  bool corked_ = false;           // gRPC holds the last write until the next one.
  bool last_event_was_message_ = false;
  std::set<std::pair<Clock::time_point, CallId>> deadlines_;
  std::deque<CallId> cancels_;  // The cancellations that are still to be sent.
  std::deque<CallId> asked_;    // The calls whose destinations are still to be sent.
  std::deque<FinishedCall> finished_;
};

}  // namespace opkiln::inline client
