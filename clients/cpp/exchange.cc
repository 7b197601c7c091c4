#include "clients/cpp/exchange.h"

#include <utility>

#include "clients/cpp/input_entries.h"
#include "clients/cpp/messages.h"
#include "clients/cpp/route.h"
#include "kernels/tensor/status.h"
#include "proto/scratch_message.h"

namespace opkiln::inline client {
namespace {

// Sending less than this costs no more than a round trip.
constexpr int64_t kWorthAskingBytes = 64 * kKiB;

absl::Status CheckContents(const Tensor& input) {
  if (input.kind == Tensor::Kind::kSequence) {
    for (size_t i = 0; i < input.items.size(); ++i) {
      const absl::Status status = input.items[i].kind == Tensor::Kind::kTensor
                                      ? CheckContents(input.items[i])
                                      : InvalidArgument("a sequence holds only tensors");
      if (!status.ok()) return WithContext(absl::StrCat("tensor ", i), status);
    }
  }
  if (input.kind != Tensor::Kind::kTensor || !input.handle.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(Validate(input.desc));
  if (input.data.size() == input.desc.bytes()) return absl::OkStatus();
  return InvalidArgument(ToString(input.desc), " takes ", input.desc.bytes(),
                         " bytes, but its data has ", input.data.size());
}

}  // namespace

absl::Status CheckSendable(const Call& call) {
  if (call.outputs < 0) return InvalidArgument("outputs is negative: ", call.outputs);
  for (size_t index = 0; index < call.inputs.size(); ++index) {
    const std::optional<Tensor>& input = call.inputs[index];
    if (!input) continue;
    if (const absl::Status status = CheckContents(*input); !status.ok()) {
      return WithContext(absl::StrCat("input ", index), status);
    }
  }
  return CheckTexts(call);
}

Exchange::Exchange(CallId id, Call call) : id_(id), call_(std::move(call)), chunker_(call_) {
  progress_.to_send = InputBytes(call_);
}

bool Exchange::is_batchable() const {
  return progress_.to_send <= wire::kLargestBatchedPayload && !call_.graph &&
         FirstHandle(call_) == nullptr;
}

int64_t Exchange::WireBytes() {
  if (wire_bytes_ > 0) return wire_bytes_;
  v1::ExecuteRequest header;
  EncodeHeader(call_, header);
  // The id, the timeout and a cancellation take less than this, and chunks' fields under 1/256.
  constexpr int64_t kFramingBytes = 128;
  const int64_t chunked = chunker_.bytes_left();
  wire_bytes_ =
      static_cast<int64_t>(header.ByteSizeLong()) + kFramingBytes + chunked + chunked / 256;
  return wire_bytes_;
}

wire::MessageWriter Exchange::Open(std::chrono::nanoseconds time_left, bool ask_first,
                                   bool wants_early_response) {
  awaits_acceptance_ = !shared_ && ask_first && chunker_.bytes_left() > kWorthAskingBytes;
  wire::ScratchMessage<v1::StreamRequest> scratch;
  v1::StreamRequest& fields = *scratch;
  EncodeHeader(call_, *fields.mutable_header());
  fields.mutable_header()->set_timeout_seconds(std::chrono::duration<double>(time_left).count());
  fields.set_confirm(awaits_acceptance_ || (wants_early_response && !shared_));
  if (shared_) shared_->Open(call_, fields, chunker_);
  // The first bytes of a result may come before the last of an input have left.
  if (!chunker_.done() && WritesOverInput(call_)) chunker_.CopyInputs();
  return MakeMessage(fields);
}

wire::MessageWriter Exchange::Continue() {
  v1::StreamRequest fields;
  return MakeMessage(fields);
}

wire::MessageWriter Exchange::Destinations() {
  v1::StreamRequest fields;
  fields.set_call_id(id_);
  shared_->AddDestinations(outputs_, fields);
  wire::MessageWriter message;
  message.AddFields(fields);
  return message;
}

wire::MessageWriter Exchange::MakeMessage(v1::StreamRequest& fields) {
  fields.set_call_id(id_);
  wire::MessageWriter message;
  if (!awaits_acceptance_) {
    chunker_.FillFrame([&](uint32_t input, int64_t offset, const Buffer& bytes) {
      const bool is_staged = shared_ && shared_->Stage(input, offset, bytes, fields);
      if (!is_staged) message.AddChunk(input, offset, bytes);
    });
  }
  message.AddFields(fields);
  progress_.sent = progress_.to_send - chunker_.bytes_left();
  if (call_.on_progress) call_.on_progress(progress_);
  return message;
}

absl::Status Exchange::Receive(const v1::StreamResponse& fields, const wire::Frame& frame) {
  if (fields.has_error()) {
    if (shared_) shared_->NoteEnded();
    return absl::OkStatus();
  }
  if (fields.accepted()) awaits_acceptance_ = false;
  if (!fields.wants_destinations().empty()) {
    if (!shared_ || !outputs_.empty()) return BadAnswer("it asked for destinations out of turn");
    return AllocateOutputs(fields.wants_destinations());
  }
  const int64_t received = progress_.received;
  if (!fields.outputs().empty()) RETURN_IF_ERROR(ReceiveOutputs(fields));
  for (const wire::Frame::Chunk& chunk : frame.chunks()) {
    RETURN_IF_ERROR(ReceiveChunk(chunk, frame));
  }
  if (shared_ && fields.has_stats()) shared_->NoteEnded();
  if (call_.on_progress && progress_.received > received) call_.on_progress(progress_);
  return absl::OkStatus();
}

absl::StatusOr<Result> Exchange::Finish(const v1::Stats& stats) && {
  if (filled_.empty() && !call_.step) return BadAnswer("a call ended without outputs");
  if (progress_.received != progress_.to_receive) {
    return BadAnswer(absl::StrCat("a call ended after ", progress_.received, " of its ",
                                  progress_.to_receive, " bytes"));
  }
  return Result{.outputs = NestOutputs(std::move(outputs_)), .stats = Decode(stats)};
}

absl::Status Exchange::AllocateOutputs(
    const google::protobuf::RepeatedPtrField<v1::Tensor>& messages) {
  const auto allocate = [&](TensorDesc desc) {
    return shared_ ? shared_->Allocate(std::move(desc)) : Tensor::Allocate(std::move(desc));
  };
  ASSIGN_OR_RETURN(outputs_, MakeOutputs(call_, messages, allocate));
  for (const Tensor& output : outputs_) progress_.to_receive += output.data.size();
  return absl::OkStatus();
}

absl::Status Exchange::ReceiveOutputs(const v1::StreamResponse& fields) {
  if (!filled_.empty()) return BadAnswer("it described the outputs twice");
  if (outputs_.empty()) RETURN_IF_ERROR(AllocateOutputs(fields.outputs()));
  if (std::cmp_not_equal(outputs_.size(), fields.outputs_size())) {
    return BadAnswer("it asked for the destinations of other outputs");
  }
  filled_.resize(outputs_.size());
  for (int i = 0; shared_ && i < fields.outputs_size(); ++i) {
    if (!fields.outputs(i).has_shared()) continue;
    RETURN_IF_ERROR(shared_->TakeOutput(i, outputs_[i].data));
    progress_.received += filled_[i] = outputs_[i].data.size();
  }
  return absl::OkStatus();
}

absl::Status Exchange::ReceiveChunk(const wire::Frame::Chunk& chunk, const wire::Frame& frame) {
  if (chunk.tensor >= filled_.size()) {
    return BadAnswer(absl::StrCat("a chunk is of output ", chunk.tensor, ", which is unknown"));
  }
  const Buffer& data = outputs_[chunk.tensor].data;
  int64_t& filled = filled_[chunk.tensor];
  if (std::cmp_not_equal(chunk.offset, filled) || chunk.size > data.size() - filled) {
    return BadAnswer(absl::StrCat("output ", chunk.tensor, " has ", filled, " of ", data.size(),
                                  " bytes, but ", chunk.size, " came for offset ", chunk.offset));
  }
  frame.CopyPayload(chunk, data.data() + filled);
  filled += chunk.size;
  progress_.received += chunk.size;
  return absl::OkStatus();
}

}  // namespace opkiln::inline client
