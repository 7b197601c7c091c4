// One call's side of the stream protocol.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "clients/cpp/input_chunker.h"
#include "clients/cpp/shared_call.h"
#include "opkiln/client.h"
#include "opkiln/v1/kiln.pb.h"
#include "proto/frame.h"

namespace opkiln::inline client {

// Refuses a call whose bytes could not be sent as described. The server checks the rest.
absl::Status CheckSendable(const Call& call);

// Makes a call's messages, and puts its result together from the server's, trusting none of them.
class Exchange {
 public:
  // The call must have passed CheckSendable.
  Exchange(CallId id, Call call);

  const Call& call() const { return call_; }

  // Whether the call is small enough for a batch, whose calls all hold their memory at once.
  bool is_batchable() const;

  // An upper bound on the size of the call's messages. Call it before Open.
  int64_t WireBytes();

  // Call it before Open, if the call's stream is in shared memory.
  void Share(std::shared_ptr<SharedHeap> heap, Clock::time_point deadline) {
    shared_.emplace(std::move(heap), deadline);
  }

  // The first message. It tells the server of `time_left`, where 0 means no limit. With
  // `ask_first`, a large call's header goes alone, and asks whether the rest is wanted. With
  // `wants_early_response`, any call asks for an answer at once, but does not wait for it.
  wire::MessageWriter Open(std::chrono::nanoseconds time_left, bool ask_first,
                           bool wants_early_response);

  // Call these only after Open.
  bool sent() const { return chunker_.done(); }
  bool awaits_acceptance() const { return awaits_acceptance_; }
  wire::MessageWriter Continue();
  // Answers a message that has `wants_destinations`.
  wire::MessageWriter Destinations();

  // Takes one message, which may be the last.
  absl::Status Receive(const v1::StreamResponse& fields, const wire::Frame& frame);

  // The result, if every byte of it has come.
  absl::StatusOr<Result> Finish(const v1::Stats& stats) &&;

 private:
  wire::MessageWriter MakeMessage(v1::StreamRequest& fields);
  absl::Status AllocateOutputs(const google::protobuf::RepeatedPtrField<v1::Tensor>& messages);
  absl::Status ReceiveOutputs(const v1::StreamResponse& fields);
  absl::Status ReceiveChunk(const wire::Frame::Chunk& chunk, const wire::Frame& frame);

  CallId id_;
  Call call_;
  InputChunker chunker_;
  std::optional<SharedCall> shared_;
  int64_t wire_bytes_ = 0;  // 0 until it is asked for.
  bool awaits_acceptance_ = false;
  std::vector<Tensor> outputs_;             // As MakeOutputs gives them.
  absl::InlinedVector<int64_t, 3> filled_;  // Bytes of each output.
  Progress progress_;
};

}  // namespace opkiln::inline client
