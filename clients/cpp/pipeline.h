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
#include "clients/cpp/exchange.h"
#include "clients/cpp/transport.h"
#include "opkiln/client.h"

namespace opkiln::inline client {

// What stands behind a Stream, whose contract it has: it decides which message leaves next, hands
// each answer to its call, and keeps the time.
class Pipeline {
 public:
  Pipeline(std::shared_ptr<Channel> channel, Route route)
      : channel_(std::move(channel)),
        route_(std::move(route)),
        backlog_(channel_->proxy_buffer()) {}

  CallId Submit(Call call);
  std::optional<FinishedCall> WaitUntil(Clock::time_point deadline);
  void Cancel(CallId id);
  int64_t pending() const { return static_cast<int64_t>(calls_.size() + finished_.size()); }

  // Whether the next call would use a gRPC stream that is open already.
  bool connected() const { return transport_.has_value(); }

  // From now on, a call that misses a graph makes later ones go to the replica that has it.
  void FollowNames() { next_search_ = Clock::now(); }

  // For a StreamGroup, which waits on `queue` in place of WaitUntil. Before the first call.
  void Share(std::shared_ptr<Transport::Queue> queue) { shared_queue_ = std::move(queue); }
  // After something has happened to its transport, or next_wakeup() has come.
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
  // Whether new calls wait to share a message, since further answers will bring more of them.
  bool Gathers() const;
  bool CanOpen(Calls::iterator call);
  wire::MessageWriter Open(Calls::iterator call, bool ask_first);
  // Opens this call, and in a batch with it any small ones that follow.
  void WriteHeaders(Calls::iterator first, bool ask_first);
  // Makes the transport lead where the call must go. False while open calls hold it elsewhere.
  bool ConnectFor(const Call& call);
  void Receive(grpc::ByteBuffer message, bool may_be_batch);
  // Renews the lease on the graph's name that the next call to open is waiting for.
  void RenewNextLease();
  // Refuses the result of a graph that has been replaced.
  absl::StatusOr<Result> TakeResult(Unfinished& call, const v1::Stats& stats);
  // Looks up a graph that the call may have missed, and returns the error to report.
  absl::Status SearchAfter(const Unfinished& call, absl::Status error);
  void LearnReplica(const absl::StatusOr<Result>& result);
  void ExpireCalls();

  // Ends a call that the server has ended, or has never heard of.
  void Finish(Calls::iterator call, absl::StatusOr<Result> result);
  // Ends a call that the server may still be working on.
  void Abandon(Calls::iterator call, absl::Status why);
  // Drops the gRPC stream, and fails the calls that are left.
  void Disconnect(const absl::Status& why);

  std::shared_ptr<Channel> channel_;
  Route route_;  // Its replica is where `transport_` leads, as far as is known.
  std::shared_ptr<Transport::Queue> shared_queue_;
  std::optional<Transport> transport_;
  Backlog backlog_;                         // Of `transport_`.
  Clock::time_point next_search_ = kNever;  // The soonest that SearchAfter may look again.
  bool awaits_lease_ = false;  // The next Step must call RenewNextLease, which may block.

  CallId last_id_ = 0;
  Calls calls_;
  CallId sending_ = 0;                 // No call before this one has anything left to send.
  CallId last_opened_ = 0;             // Calls are opened in order.
  int open_calls_ = 0;                 // Those of `calls_` that the server has been told of.
  Clock::time_point busy_until_;       // The server has refused a call lately, so may do so again.
  bool corked_ = false;                // The last write leaves only with the next.
  bool has_answers_in_a_row_ = false;  // The last thing that happened was a message.
  std::set<std::pair<Clock::time_point, CallId>> deadlines_;
  std::deque<CallId> cancels_;  // Still to be sent.
  std::deque<FinishedCall> finished_;
};

}  // namespace opkiln::inline client
