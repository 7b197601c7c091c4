#include "clients/cpp/pipeline.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "clients/cpp/graph_names.h"
#include "clients/cpp/messages.h"
#include "kernels/tensor/status.h"
#include "proto/convert.h"
#include "proto/scratch_message.h"

namespace opkiln::inline client {
namespace {

// The most small calls that are held back to share a batch.
constexpr CallId kMostHeldForBatch = 16;

// How long the server counts as busy after it has refused a call.
constexpr std::chrono::seconds kBusyPeriod(30);

grpc::ByteBuffer CancelMessage(CallId id) {
  v1::StreamRequest fields;
  fields.set_call_id(id);
  fields.set_cancel(true);
  return Serialize(fields);
}

// Flushes a corked write. The server ignores this message.
grpc::ByteBuffer EmptyMessage(CallId id) {
  v1::StreamRequest fields;
  fields.set_call_id(id);
  return Serialize(fields);
}

}  // namespace

CallId Pipeline::Submit(Call call) {
  const CallId id = ++last_id_;
  if (absl::Status status = CheckSendable(call); !status.ok()) {
    finished_.push_back({id, std::move(status)});
    return id;
  }
  call.timeout = channel_->TimeoutOf(call);
  const Clock::time_point deadline = DeadlineAfter(call.timeout);
  if (deadline != kNever) deadlines_.emplace(deadline, id);
  calls_.emplace_hint(calls_.end(), id,
                      Unfinished{Exchange(id, std::move(call)), Clock::now(), deadline});
  WriteNext();
  return id;
}

std::optional<FinishedCall> Pipeline::WaitUntil(Clock::time_point deadline) {
  // Calls may have been held back for a batch until the last result was taken.
  if (finished_.empty()) WriteNext();
  while (finished_.empty() && !calls_.empty()) {
    const Clock::time_point until =
        WaitsForBatch() ? Clock::time_point::min() : std::min(deadline, next_wakeup());
    const auto completion = transport_ ? transport_->queue().Next(until) : std::nullopt;
    last_event_was_message_ = completion && completion->event == Transport::Event::kMessage;
    Step(completion ? std::optional(completion->event) : std::nullopt);
    // A message that ends no call brings no new call to batch with.
    if (finished_.empty() && std::exchange(last_event_was_message_, false)) WriteNext();
    if (deadline != kNever && Clock::now() >= deadline) break;
  }
  return TakeFinished();
}

void Pipeline::Step(std::optional<Transport::Event> event) {
  if (event == Transport::Event::kMessage)
    Receive(transport_->TakeMessage(), /*may_be_batch=*/true);
  if (event == Transport::Event::kEnded) Disconnect(transport_->end_status());
  if (std::exchange(awaits_lease_, false)) RenewNextLease();
  ExpireCalls();
  WriteNext();
}

std::optional<FinishedCall> Pipeline::TakeFinished() {
  // With no call left to wait for, the cancellations would never be sent. Closing the stream
  // cancels those calls too.
  if (calls_.empty() && !cancels_.empty()) Disconnect(absl::CancelledError());

  if (finished_.empty()) return std::nullopt;
  FinishedCall next = std::move(finished_.front());
  finished_.pop_front();
  return next;
}

void Pipeline::Cancel(CallId id) {
  const auto call = calls_.find(id);
  if (call == calls_.end()) return;
  Abandon(call, absl::CancelledError("the caller cancelled the call"));
  WriteNext();
}

void Pipeline::WriteNext() {
  if (transport_ && !transport_->writable()) return;
  const bool owes_write = std::exchange(corked_, false);
  if (!cancels_.empty()) {
    transport_->Write(CancelMessage(cancels_.front()));
    cancels_.pop_front();
    return;
  }
  auto next = calls_.lower_bound(sending_);
  const auto unopened = calls_.upper_bound(last_opened_);
  while (next != unopened && next->second.exchange.sent()) ++next;
  if (next != calls_.end()) sending_ = next->first;
  const bool is_due = unopened != calls_.end() && !WaitsForBatch() &&
                      (unopened == next || unopened->second.exchange.call().announce);
  if (is_due && CanOpen(unopened)) {
    WriteHeaders(unopened, /*ask_first=*/unopened != next || Clock::now() < busy_until_);
  } else if (next != unopened && !next->second.exchange.awaits_acceptance()) {
    transport_->Write(next->second.exchange.Continue());
  } else if (owes_write) {
    transport_->Write(EmptyMessage(last_opened_));
  }
}

bool Pipeline::WaitsForBatch() const {
  const auto unopened = calls_.upper_bound(last_opened_);
  const auto can_wait = [](const auto& call) {
    return call.second.exchange.is_batchable() && !call.second.exchange.call().announce;
  };
  return last_event_was_message_ && unopened != calls_.end() &&
         (open_calls_ > 0 || !finished_.empty()) && last_id_ - last_opened_ < kMostHeldForBatch &&
         std::all_of(unopened, calls_.end(), can_wait);
}

bool Pipeline::CanOpen(Calls::iterator call) {
  Exchange& exchange = call->second.exchange;
  awaits_lease_ = LeaseHasExpired(*channel_, exchange.call().op, call->second.submitted);
  if (awaits_lease_ || open_calls_ >= wire::kMostOpenCalls || !ConnectFor(exchange.call()))
    return false;
  if (!channel_->proxy_buffer().is_absent() && backlog_.unbounded_call() < call->first) {
    const auto unbounded = calls_.find(backlog_.unbounded_call());
    if (unbounded != calls_.end() && !unbounded->second.exchange.sent()) return false;
  }
  return backlog_.Admit(call->first, [&] { return exchange.WireBytes(); });
}

wire::MessageWriter Pipeline::Open(Calls::iterator call, bool ask_first) {
  ++open_calls_;
  last_opened_ = call->first;
  call->second.is_placed = IsPlaced(*channel_, call->second.exchange.call());
  // Further calls wait for the first answer, which tells whether there is a proxy.
  return call->second.exchange.Open(TimeLeft(call->second.deadline), ask_first,
                                    /*wants_early_response=*/!channel_->proxy_buffer().is_known());
}

void Pipeline::WriteHeaders(Calls::iterator first, bool ask_first) {
  const auto is_batchable = [&](Calls::iterator call) {
    return call != calls_.end() && call->second.exchange.is_batchable();
  };
  wire::MessageWriter header = Open(first, ask_first);
  auto next = std::next(first);
  if (first->first != sending_ || !is_batchable(first) || !is_batchable(next) || !CanOpen(next)) {
    // Headers that wait for acceptance, and are ready together, share a system call.
    corked_ = first->second.exchange.awaits_acceptance() && next != calls_.end() &&
              next->second.exchange.call().announce;
    transport_->Write(std::move(header).Finish(), corked_);
    return;
  }
  constexpr int kField = v1::StreamRequest::kBatchFieldNumber;
  wire::MessageWriter batch;
  batch.AddMessage(kField, std::move(header));
  for (int count = 1; count < wire::kMostBatched && batch.size() < wire::kBatchBytes &&
                      is_batchable(next) && CanOpen(next);
       ++count) {
    batch.AddMessage(kField, Open(next++, ask_first));
  }
  transport_->Write(std::move(batch).Finish());
}

bool Pipeline::ConnectFor(const Call& call) {
  std::string replica = channel_->home().ReplicaFor(call);
  if (transport_ && (replica.empty() || replica == route_.replica)) return true;
  if (open_calls_ > 0) return false;
  if (!replica.empty()) route_.replica = std::move(replica);
  backlog_.Clear();
  transport_.emplace(*channel_, route_,
                     shared_queue_ ? shared_queue_ : std::make_shared<Transport::Queue>(), *this);
  return true;
}

void Pipeline::Receive(grpc::ByteBuffer message, bool may_be_batch) {
  wire::ScratchMessage<v1::StreamResponse> scratch;
  v1::StreamResponse& fields = *scratch;
  const absl::StatusOr<wire::Frame> frame = wire::Frame::Decode(message, fields);
  if (!frame.ok()) {
    Disconnect(BadAnswer(frame.status().message()));
    return;
  }
  if (!fields.batch().empty() && may_be_batch) {
    for (const std::string& each : fields.batch()) {
      if (transport_) Receive(wire::ViewOf(each), /*may_be_batch=*/false);
    }
    return;
  }
  const CallId id = fields.call_id();
  if (fields.has_error() || fields.has_stats()) backlog_.OnAnswered(id, fields.has_stats());
  const auto call = calls_.find(id);
  // Responses that were in flight when a call was abandoned still arrive.
  if (call == calls_.end() && id != 0 && id <= last_id_) return;
  if (call == calls_.end() || id > last_opened_) {
    Disconnect(BadAnswer(absl::StrCat("it answered call ", id, ", which was never sent")));
    return;
  }

  Exchange& exchange = call->second.exchange;
  if (fields.has_error()) {
    if (fields.error().retry_after_ms() > 0) busy_until_ = Clock::now() + kBusyPeriod;
    Finish(call, LookUpAfter(call->second, wire::DecodeError(fields.error())));
  } else if (absl::Status status = exchange.Receive(fields, *frame); !status.ok()) {
    Abandon(call, std::move(status));
  } else if (fields.has_stats()) {
    Finish(call, TakeResult(call->second, fields.stats()));
  }
}

void Pipeline::RenewNextLease() {
  // A renewal holds up the stream's other calls. One that takes longer than this starts again.
  constexpr std::chrono::seconds kLongestRenewal(5);
  const auto call = calls_.upper_bound(last_opened_);
  if (call == calls_.end()) return;
  absl::Status status = RenewLease(*channel_, call->second.exchange.call().op,
                                   std::min(next_deadline(), DeadlineAfter(kLongestRenewal)));
  if (!status.ok() && !absl::IsDeadlineExceeded(status)) Finish(call, std::move(status));
}

absl::StatusOr<Result> Pipeline::TakeResult(Unfinished& call, const v1::Stats& stats) {
  if (!call.is_placed) {
    RETURN_IF_ERROR(CheckAnswer(*channel_, call.exchange.call(), stats.graph(), call.deadline));
  }
  return std::move(call.exchange).Finish(stats);
}

absl::Status Pipeline::LookUpAfter(const Unfinished& call, absl::Status error) {
  // A lookup holds up the stream's other calls, so it is brief and seldom.
  constexpr std::chrono::seconds kPeriod(1);
  if (next_lookup_ == kNever || !MayHaveMissedGraph(error, call.is_placed)) return error;
  if (Clock::now() >= next_lookup_) {
    next_lookup_ = DeadlineAfter(kPeriod);
    LookUpGraph(*channel_, call.exchange.call(), next_lookup_).IgnoreError();
  }
  RETURN_IF_ERROR(CheckHandleIsWithGraph(*channel_, call.exchange.call()));
  return error;
}

void Pipeline::LearnReplica(const absl::StatusOr<Result>& result) {
  // A proxy that could not reach the replica chose another, and may do better next time.
  if (absl::IsNotFound(result.status())) route_.replica.clear();
  const std::string* handle = result.ok() ? FirstHandle(result->outputs) : nullptr;
  if (handle == nullptr) return;
  const absl::string_view replica = ReplicaOf(*handle);
  channel_->home().Learn(route_.replica, replica);
  route_.replica = std::string(replica);
}

void Pipeline::ExpireCalls() {
  while (!deadlines_.empty() && deadlines_.begin()->first <= Clock::now()) {
    const auto call = calls_.find(deadlines_.begin()->second);
    const absl::Duration timeout = absl::FromChrono(call->second.exchange.call().timeout);
    Abandon(call, absl::DeadlineExceededError(absl::StrCat("the call did not finish within ",
                                                           absl::FormatDuration(timeout))));
  }
}

void Pipeline::Finish(Calls::iterator call, absl::StatusOr<Result> result) {
  if (call->first <= last_opened_) {
    --open_calls_;
  } else {
    backlog_.Withdraw(call->first);
  }
  LearnReplica(result);
  deadlines_.erase({call->second.deadline, call->first});
  finished_.push_back({call->first, std::move(result)});
  calls_.erase(call);
}

void Pipeline::Abandon(Calls::iterator call, absl::Status why) {
  if (call->first <= last_opened_) cancels_.push_back(call->first);
  Finish(call, std::move(why));
}

void Pipeline::Disconnect(const absl::Status& why) {
  while (!calls_.empty()) Finish(calls_.begin(), why);
  backlog_.Clear();
  cancels_.clear();
  corked_ = last_event_was_message_ = false;
  transport_.reset();
}

}  // namespace opkiln::inline client
