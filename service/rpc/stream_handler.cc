#include "service/rpc/stream_handler.h"

#include "service/device/rejection.h"

namespace opkiln::rpc {
namespace {

constexpr int kMostStreams = 4096;

// The end of input looks the same whether the client closed its side or went away. gRPC tells the
// two apart a moment later.
constexpr auto kMomentAfterInput = std::chrono::milliseconds(20);

}  // namespace

void StreamHandler::OnArrival() {
  counted_ = true;
  if (endpoint().open.streams++ >= kMostStreams) {
    Refuse(Reject(Rejection::kTooManyStreams,
                  absl::StrCat("the server has its limit of ", kMostStreams, " open streams")));
  }
  Pump();
}

void StreamHandler::OnDone() {
  finished_ = true;
  after_input_.Cancel();
  CloseAll();
  if (leaving_) Close(*std::exchange(leaving_, nullptr));
  if (counted_) --endpoint().open.streams;
}

void StreamHandler::OnProgress(Call& call) {
  if (&call == leaving_.get()) {
    // Its client does not read, and only this makes gRPC let go of the result.
    if (!call.status().ok()) context().TryCancel();
    return;
  }
  GiveTurn(call);
  Pump();
}

int64_t StreamHandler::ReservedOn(const Device& device) const {
  // Calls in request order are whole, and none is read behind a waiting one, so any may wait.
  if (order_ == Order::kAsRequested) return 0;
  int64_t bytes = 0;
  for (const auto& [id, open] : calls_) bytes += open.call->ReservedOn(device);
  return bytes;
}

absl::StatusOr<Call*> StreamHandler::Open(uint64_t id, CallSpec spec, absl::Status checked) {
  RETURN_IF_ERROR(endpoint().gate.Check(info()));
  if (std::ssize(calls_) - std::ssize(turns_) >= wire::kMostOpenCalls) {
    checked.Update(
        Reject(Rejection::kTooManyCalls,
               absl::StrCat("the stream has ", wire::kMostOpenCalls, " unfinished calls")));
  }
  std::shared_ptr<Call> call = StartCall(std::move(spec), checked, id);
  // In overload, refusals come in rows, and their system calls would be most of their cost.
  if (!call->status().ok()) HoldWrites();
  return (calls_[id].call = std::move(call)).get();
}

Call* StreamHandler::Find(uint64_t id) const {
  const auto found = calls_.find(id);
  return found != calls_.end() ? found->second.call.get() : nullptr;
}

void StreamHandler::GiveTurn(const Call& call) {
  if (order_ == Order::kAsRequested && call.id() != answered_ + 1) return;
  bool& has_turn = calls_[call.id()].has_turn;
  if (has_turn || !(call.ended() || HasPartialAnswer(call))) return;
  has_turn = true;
  turns_.push_back(call.id());
}

int64_t StreamHandler::FrameRoom() const {
  // Writing a whole frame takes several times as long as a small call does.
  return endpoint().poller.serves_small_calls() ? wire::kFrameBytes / 4 : wire::kFrameBytes;
}

void StreamHandler::Abort(const absl::Status& failure) {
  for (auto& [id, open] : calls_) open.call->Fail(failure);
  CloseAll();
  ending_ = failure;
}

void StreamHandler::Pump() {
  while (!finished_ && !writing_ && !holding_ && !turns_.empty()) WriteNext();
  if (finished_) return;
  if (calls_.empty() && !ending_) {
    const absl::Status serving = endpoint().core.CheckServing();
    if (input_end_ || !serving.ok()) ending_ = input_end_.value_or(serving);
  }
  if (ending_) {
    finished_ = !writing_;
    if (finished_) Finish(*ending_);
  } else if (!reading() && WantsInput()) {
    Read();
  }
}

bool StreamHandler::WantsInput() const {
  if (input_end_) return false;
  if (order_ == Order::kAny) return std::ssize(turns_) < wire::kMostOpenCalls;
  // A later call must not take the memory that an earlier one waits for: it would keep it until the
  // earlier one had been answered.
  const Call* latest = Find(answered_ + calls_.size());
  return std::ssize(calls_) < wire::kMostOpenCalls && (latest == nullptr || !latest->is_queued());
}

void StreamHandler::OnMessage(grpc::ByteBuffer& message) {
  if (finished_ || ending_) return;
  CountInput(static_cast<int64_t>(message.Length()));
  if (const absl::Status status = Dispatch(message); !status.ok()) Refuse(status);
  Pump();
}

void StreamHandler::OnEndOfInput() {
  if (finished_ || ending_) return;
  input_end_ = absl::OkStatus();
  after_input_.Set(Clock::now() + kMomentAfterInput);
  Pump();
}

void StreamHandler::OnWritten(bool ok) {
  writing_ = false;
  if (!ok) return;  // The client has gone, and OnDone follows.
  last_output_ = Clock::now();
  if (leaving_) Close(*std::exchange(leaving_, nullptr));
  // gRPC reads no socket while completions wait, so a row of large writes would shut others out.
  if (wrote_much_ && endpoint().poller.serves_small_calls()) HoldWrites();
  Pump();
}

void StreamHandler::HoldWrites() {
  if (std::exchange(holding_, true)) return;
  endpoint().poller.Defer(static_cast<Completion*>(Await(on_held_)));
}

void StreamHandler::OnHeld() {
  holding_ = false;
  Pump();
}

void StreamHandler::FailIncompleteCalls() {
  for (auto& [id, open] : calls_) {
    open.call->EndInput();
    GiveTurn(*open.call);
  }
  Pump();
}

bool StreamHandler::CanBatchNextTurn() const {
  if (!batch_field_ || turns_.empty()) return false;
  const Call& call = *Find(turns_.front());
  if (!call.status().ok()) return true;
  int64_t bytes = 0;
  for (const auto& output : call.outputs()) bytes += output.desc.bytes();
  return bytes <= wire::kLargestBatchedPayload;
}

wire::MessageWriter StreamHandler::TakeTurn() {
  const uint64_t id = turns_.front();
  turns_.pop_front();
  calls_[id].has_turn = false;
  const std::shared_ptr<Call> call = calls_[id].call;
  wire::MessageWriter message;
  const bool is_last = Answer(*call, message);
  if (ending_) return message;
  if (!is_last) {
    GiveTurn(*call);
    return message;
  }
  calls_.erase(id);
  if (message.size() > kSmallResultBytes) {
    leaving_ = call;
  } else {
    Close(*call);
  }
  if (order_ == Order::kAsRequested) {
    if (const Call* next = Find(++answered_ + 1)) GiveTurn(*next);
  }
  return message;
}

void StreamHandler::WriteNext() {
  wire::MessageWriter writer;
  if (turns_.size() > 1 && CanBatchNextTurn()) {
    while (writer.size() < wire::kBatchBytes && CanBatchNextTurn())
      writer.AddMessage(*batch_field_, TakeTurn());
  } else {
    writer = TakeTurn();
  }
  if (ending_) return;  // The protocol chose to abort.
  const grpc::ByteBuffer message = std::move(writer).Finish();
  writing_ = true;
  wrote_much_ = message.Length() > kSmallResultBytes;
  grpc::WriteOptions options;
  // A small message can share the system call of one that is sure to follow. The first cannot:
  // gRPC would hold the headers back too, and never complete the write.
  if (std::exchange(has_written_, true) && !turns_.empty() && !wrote_much_) {
    options.set_buffer_hint();
  }
  stream().Write(message, options, Await(on_written_));
}

void StreamHandler::Close(Call& call) { CloseCall(call, absl::AlphaNum(call.id()).Piece()); }

void StreamHandler::CloseAll() {
  for (auto& [id, open] : calls_) Close(*open.call);
  calls_.clear();
  turns_.clear();
}

void StreamHandler::Refuse(const absl::Status& failure) {
  if (finished_ || ending_) return;
  // In request order, the calls that came before the failure are still owed their answers.
  const bool ends_calls = order_ == Order::kAny && !calls_.empty();
  if (ends_calls) {
    Abort(failure);
  } else {
    CloseCall(*StartCall({}, failure));
    input_end_ = failure;
  }
  Pump();
}

}  // namespace opkiln::rpc
