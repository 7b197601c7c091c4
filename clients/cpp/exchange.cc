#include "clients/cpp/exchange.h"

#include <utility>

#include "clients/cpp/messages.h"
#include "clients/cpp/route.h"
#include "kernels/tensor/status.h"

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
  awaits_acceptance_ = ask_first && chunker_.bytes_left() > kWorthAskingBytes;
  v1::StreamRequest fields;
  EncodeHeader(call_, *fields.mutable_header());
  fields.mutable_header()->set_timeout_seconds(std::chrono::duration<double>(time_left).count());
  fields.set_confirm(awaits_acceptance_ || wants_early_response);
  return MakeMessage(std::move(fields));
}

wire::MessageWriter Exchange::MakeMessage(v1::StreamRequest fields) {
  fields.set_call_id(id_);
  wire::MessageWriter message;
  message.AddFields(fields);
  if (!awaits_acceptance_) chunker_.FillFrame(message);
  progress_.sent = progress_.to_send - chunker_.bytes_left();
  if (call_.on_progress) call_.on_progress(progress_);
  return message;
}

absl::Status Exchange::Receive(const v1::StreamResponse& fields, const wire::Frame& frame) {
  if (fields.accepted()) awaits_acceptance_ = false;
  if (!fields.outputs().empty()) RETURN_IF_ERROR(ReceiveOutputs(fields));
  for (const wire::Frame::Chunk& chunk : frame.chunks()) {
    RETURN_IF_ERROR(ReceiveChunk(chunk, frame));
  }
  if (call_.on_progress && !frame.chunks().empty()) call_.on_progress(progress_);
  return absl::OkStatus();
}

absl::StatusOr<Result> Exchange::Finish(const v1::Stats& stats) && {
  if (outputs_.empty()) return BadAnswer("a call ended without outputs");
  if (progress_.received != progress_.to_receive) {
    return BadAnswer(absl::StrCat("a call ended after ", progress_.received, " of its ",
                                  progress_.to_receive, " bytes"));
  }
  return Result{.outputs = NestOutputs(std::move(outputs_)), .stats = Decode(stats)};
}

absl::Status Exchange::ReceiveOutputs(const v1::StreamResponse& fields) {
  if (!outputs_.empty()) return BadAnswer("it described the outputs twice");
  ASSIGN_OR_RETURN(outputs_, MakeOutputs(call_, fields.outputs()));
  for (const Tensor& output : outputs_) progress_.to_receive += output.data.size();
  filled_.resize(outputs_.size());
  return absl::OkStatus();
}

absl::Status Exchange::ReceiveChunk(const wire::Frame::Chunk& chunk, const wire::Frame& frame) {
  if (chunk.tensor >= outputs_.size()) {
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
