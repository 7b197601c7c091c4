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

// How long a stream waits for a ticket to shared memory.
constexpr std::chrono::seconds kLongestTicketWait(1);

// How long the server counts as busy after it has refused a call.
constexpr std::chrono::seconds kBusyPeriod(30);

// Without `cancel`, it only flushes a corked write, and the server ignores it.
wire::MessageWriter BareMessage(CallId id, bool cancel) {
  v1::StreamRequest fields;
  fields.set_call_id(id);
  fields.set_cancel(cancel);
  wire::MessageWriter message;
  message.AddFields(fields);
  return message;
}

}  // namespace

CallId Pipeline::Submit(Call call, Clock::time_point latest) {
  const CallId id = ++last_id_;
  if (absl::Status status = CheckSendable(call); !status.ok()) {
    finished_.push_back({id, std::move(status)});
    return id;
  }
  call.timeout = channel_->TimeoutOf(call);
  const Clock::time_point deadline = std::min(DeadlineAfter(call.timeout), latest);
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
    const auto completion = transport_ ? queue_->Next(until) : std::nullopt;
    last_event_was_message_ = completion && completion->event == Transport::Event::kMessage;
    Step(completion ? std::optional(completion->event) : std::nullopt);
    // A message that ends no call brings no new call to batch with.
    if (finished_.empty() && std::exchange(last_event_was_message_, false)) WriteNext();
    if (deadline != kNever && Clock::now() >= deadline) break;
  }
  return TakeFinished();
}

void Pipeline::Step(std::optional<Transport::Event> event) {
  if (event == Transport::Event::kMessage) {
    wire::ScratchMessage<v1::StreamResponse> fields;
    const absl::StatusOr<wire::Frame> frame = transport_->TakeMessage(*fields);
    frame.ok() && !(*fields).batch().empty() ? ReceiveBatch(*fields) : Receive(frame, *fields);
    // The server has just answered, so asking it holds the stream up for no time to speak of.
    if (!is_shared_)
      channel_->OpenSharedMemory(std::min(next_deadline(), DeadlineAfter(kLongestTicketWait)));
  }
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
    Write(BareMessage(cancels_.front(), /*cancel=*/true));
    cancels_.pop_front();
    return;
  }
  while (!asked_.empty()) {
    const auto call = calls_.find(asked_.front());
    asked_.pop_front();
    if (call == calls_.end()) continue;
    Write(call->second.exchange.Destinations());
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
    Write(next->second.exchange.Continue());
  } else if (owes_write) {
    Write(BareMessage(last_opened_, /*cancel=*/false));
  }
}

bool Pipeline::WaitsForBatch() const {
  const auto unopened = calls_.upper_bound(last_opened_);
  const auto can_wait = [](const auto& call) {
    return call.second.exchange.is_batchable() && !call.second.exchange.call().announce;
  };
  return last_event_was_message_ && !is_shared_ && unopened != calls_.end() &&
         (open_calls_ > 0 || !finished_.empty()) && last_id_ - last_opened_ < kMostHeldForBatch &&
         std::all_of(unopened, calls_.end(), can_wait);
}

bool Pipeline::CanBatch(Calls::const_iterator call) const {
  return !is_shared_ && call != calls_.end() && call->second.exchange.is_batchable();
}

bool Pipeline::CanOpen(Calls::iterator call) {
  Exchange& exchange = call->second.exchange;
  awaits_lease_ = LeaseHasExpired(*channel_, exchange.call().op, call->second.submitted);
  if (awaits_lease_ || open_calls_ >= wire::kMostOpenCalls || !ConnectFor(call->second))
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
  if (is_shared_) call->second.exchange.Share(transport_->heap(), call->second.deadline);
  // Further calls wait for the first answer, which tells whether there is a proxy.
  return call->second.exchange.Open(TimeLeft(call->second.deadline), ask_first,
                                    /*wants_early_response=*/!channel_->proxy_buffer().is_known());
}

void Pipeline::WriteHeaders(Calls::iterator first, bool ask_first) {
  wire::MessageWriter header = Open(first, ask_first);
  auto next = std::next(first);
  if (first->first != sending_ || !CanBatch(first) || !CanBatch(next) || !CanOpen(next)) {
    // Headers that wait for acceptance, and are ready together, share a system call.
    corked_ = first->second.exchange.awaits_acceptance() && next != calls_.end() &&
              next->second.exchange.call().announce;
    transport_->Write(std::move(header), corked_);
    return;
  }
  constexpr int kField = v1::StreamRequest::kBatchFieldNumber;
  wire::MessageWriter batch;
  batch.AddMessage(kField, std::move(header));
  for (int count = 1; count < wire::kMostBatched && batch.size() < wire::kBatchBytes &&
                      CanBatch(next) && CanOpen(next);
       ++count) {
    batch.AddMessage(kField, Open(next++, ask_first));
  }
  Write(std::move(batch));
}

bool Pipeline::ConnectFor(const Unfinished& call) {
  if (is_shared_) return true;
  // Calls that are open keep the stream on gRPC, so new ones wait for those to end.
  if (const auto heap = channel_->heap(); heap != nullptr && heap != tried_heap_.lock()) {
    if (open_calls_ > 0) return false;
    ConnectThrough(heap, call.deadline);
    if (is_shared_) return true;
  }
  std::string replica = channel_->home().ReplicaFor(call.exchange.call());
  if (transport_ && (replica.empty() || replica == route_.replica)) return true;
  if (open_calls_ > 0) return false;
  if (!replica.empty()) route_.replica = std::move(replica);
  backlog_.Clear();
  transport_ = std::make_unique<GrpcTransport>(*channel_, route_, queue_->grpc(), *this);
  return true;
}

void Pipeline::ConnectThrough(const std::shared_ptr<SharedHeap>& heap, Clock::time_point deadline) {
  tried_heap_ = heap;
  std::optional<transport::RingPipe> pipe = heap->session().OpenStream(deadline);
  if (!pipe) return;
  transport_ =
      std::make_unique<SharedTransport>(*channel_, heap, *std::move(pipe), queue_->shared(), *this);
  is_shared_ = true;
}

void Pipeline::ReceiveBatch(const v1::StreamResponse& batch) {
  for (const std::string& each : batch.batch()) {
    wire::ScratchMessage<v1::StreamResponse> fields;
    if (transport_) Receive(wire::Frame::Decode(each, *fields), *fields);
  }
}

void Pipeline::Receive(const absl::StatusOr<wire::Frame>& frame, const v1::StreamResponse& fields) {
  if (!frame.ok()) {
    Disconnect(BadAnswer(frame.status().message()));
    return;
  }
  if (is_shared_ && fields.call_id() == 0 && fields.has_error()) {
    const absl::Status end = wire::DecodeError(fields.error());
    Disconnect(absl::IsUnavailable(end) ? channel_->Unavailable(end.message()) : end);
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
  if (absl::Status status = exchange.Receive(fields, *frame); !status.ok()) {
    Abandon(call, std::move(status));
  } else if (fields.has_error()) {
    if (fields.error().retry_after_ms() > 0) busy_until_ = Clock::now() + kBusyPeriod;
    Finish(call, LookUpAfter(call->second, wire::DecodeError(fields.error())));
  } else if (!fields.wants_destinations().empty()) {
    asked_.push_back(id);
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
  asked_.clear();
  corked_ = last_event_was_message_ = is_shared_ = false;
  tried_heap_.reset();
  transport_.reset();
  // Nobody may wait on its own queue for a long time, so what gRPC has left in it is ended now.
  if (queue_.use_count() == 1) queue_ = std::make_shared<EventQueue>();
}

}  // namespace opkiln::inline client
