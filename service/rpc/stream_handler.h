// An RPC of many calls.
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "service/rpc/call_handler.h"

namespace opkiln::rpc {

// Reads whether or not its client does, so that a client may send a whole call first. Admission
// bounds what that takes. Calls with something to say take turns, a message each. A protocol only
// reads and writes the messages.
class StreamHandler : public CallHandler {
 protected:
  enum class Order : uint8_t {
    kAny,
    // Each call is answered whole, after all that were opened before it. Ids must count from 1.
    kAsRequested,
  };

  StreamHandler(const Endpoint& endpoint, Method& method, Order order)
      : CallHandler(endpoint, method), order_(order) {}

  // Takes one message. A failure ends the stream; one call's failure is no such thing.
  virtual absl::Status Dispatch(grpc::ByteBuffer& message) = 0;
  // Whether a call that has not ended has a message to send.
  virtual bool HasPartialAnswer(const Call& call) const = 0;
  // Writes a call's next message, and says whether that is its last.
  virtual bool Answer(Call& call, wire::MessageWriter& message) = 0;

  // As StartCall. The id must not be open. Fails if the caller's token has been revoked.
  absl::StatusOr<Call*> Open(uint64_t id, CallSpec spec, absl::Status checked);
  // Null unless that call is open.
  Call* Find(uint64_t id) const;
  // A call's input has come, and those of later calls may be waiting behind it.
  void NoteInput(const Call& call) { last_input_ = {call.id(), Clock::now()}; }
  // After anything that may have moved an open call on.
  void GiveTurn(const Call& call);
  // How many bytes of results the next message should hold at most.
  int64_t FrameRoom() const;
  // From now on, short answers that are ready together leave as this field of one message.
  void BatchAnswersIn(int field) { batch_field_ = field; }
  // Ends the open calls and then the stream, with this failure.
  void Abort(const absl::Status& failure);

 private:
  struct OpenCall {
    std::shared_ptr<Call> call;
    bool has_turn = false;
  };

  void OnArrival() final;
  void OnMessage(grpc::ByteBuffer& message) final;
  void OnEndOfInput() final;
  void Refuse(const absl::Status& failure) final;
  void OnDrain() final { Pump(); }
  void OnDone() final;
  void OnProgress(Call& call) final;
  int64_t ReservedOn(const Device& device) const final;
  Time LastInputAheadOf(const Call& call) const final {
    return last_input_.first < call.id() ? last_input_.second : Time();
  }
  Time LastOutput() const final { return last_output_; }
  bool HoldsResultsBack() const final { return order_ == Order::kAsRequested && !writing_; }

  // Starts whichever operations can start. It follows every event.
  void Pump();
  bool WantsInput() const;
  void OnWritten(bool ok);
  // Writes nothing until the poller has caught up with what is ready.
  void HoldWrites();
  void OnHeld();
  void FailIncompleteCalls();
  void WriteNext();
  bool CanBatchNextTurn() const;
  wire::MessageWriter TakeTurn();
  void Close(Call& call);
  void CloseAll();

  const Order order_;
  Completion on_written_ = Completes([this](bool ok) { OnWritten(ok); });
  Completion on_held_ = Completes([this](bool) { OnHeld(); });
  EventLoop::Timer after_input_{endpoint().poller.loop(), [this] { FailIncompleteCalls(); }};

  absl::flat_hash_map<uint64_t, OpenCall> calls_;
  std::deque<uint64_t> turns_;
  uint64_t answered_ = 0;  // In request order, the id of the latest call that was answered.
  // A call whose last message is large and is being written.
  std::shared_ptr<Call> leaving_;
  std::pair<uint64_t, Time> last_input_;
  Time last_output_;
  std::optional<int> batch_field_;
  bool counted_ = false;  // Among the open streams.
  bool writing_ = false;
  bool holding_ = false;
  bool has_written_ = false;
  bool wrote_much_ = false;  // In the last message.
  // Once no more is read: the status to finish with after the open calls have been answered.
  std::optional<absl::Status> input_end_;
  // The status to finish with, once the last write is out.
  std::optional<absl::Status> ending_;
  bool finished_ = false;
};

}  // namespace opkiln::rpc
