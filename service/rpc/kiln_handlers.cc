// Execute and ExecuteStream.
#include "absl/container/flat_hash_set.h"
#include "proto/convert.h"
#include "proto/scratch_message.h"
#include "service/exec/call_messages.h"
#include "service/rpc/kiln_service.h"
#include "service/rpc/stream_handler.h"
#include "service/rpc/unary_handler.h"

namespace opkiln::rpc {
namespace {

class ExecuteHandler final : public UnaryHandler {
 public:
  ExecuteHandler(const Endpoint& where, Method& method) : UnaryHandler(where, method) {}

 private:
  bool AnswersInNumbers() const override { return typed_; }

  absl::Status Decode(grpc::ByteBuffer& bytes, CallSpec& spec) override {
    v1::ExecuteRequest message;
    RETURN_IF_ERROR(wire::Parse(bytes, message));
    typed_ = UsesTypedValues(message);
    return DecodeCall(endpoint().core.catalogue(), message, spec);
  }

  grpc::ByteBuffer Encode(Call& call) override {
    v1::ExecuteResponse response;
    DescribeOutputs(call, call.KeepOutputs(), *response.mutable_outputs());
    const std::vector<Buffer> contents = call.TakeWholeOutputs();
    wire::MessageWriter writer;
    for (int i = 0; i < response.outputs_size(); ++i) {
      v1::Tensor& tensor = *response.mutable_outputs(i);
      if (typed_) EncodeTypedValues(call.outputs()[i].desc.dtype, contents[i], tensor);
      writer.AddNested(v1::ExecuteResponse::kOutputsFieldNumber, tensor,
                       v1::Tensor::kDataFieldNumber, typed_ ? Buffer() : contents[i]);
    }
    response.clear_outputs();
    EncodeStats(call.stats(), *response.mutable_stats());
    writer.AddFields(response);
    return std::move(writer).Finish();
  }

  bool typed_ = false;
};

class ExecuteStreamHandler final : public StreamHandler {
 public:
  ExecuteStreamHandler(const Endpoint& where, Method& method)
      : StreamHandler(where, method, Order::kAny) {}

 private:
  bool HasPartialAnswer(const Call& call) const override {
    return (call.has_output() && !half_duplex_) ||
           (call.is_planned() && to_confirm_.contains(call.id()));
  }

  absl::Status Dispatch(grpc::ByteBuffer& bytes) override {
    return Take(bytes, /*may_be_batch=*/true);
  }

  absl::Status TakeBatch(const v1::StreamRequest& message) {
    if (message.batch_size() > wire::kMostBatched) {
      return InvalidArgument("a batch has ", message.batch_size(), " messages, but may have ",
                             wire::kMostBatched);
    }
    BatchAnswersIn(v1::StreamResponse::kBatchFieldNumber);
    for (const std::string& each : message.batch()) {
      grpc::ByteBuffer bytes = wire::ViewOf(each);
      RETURN_IF_ERROR(CheckMessage(bytes));
      RETURN_IF_ERROR(Take(bytes, /*may_be_batch=*/false));
    }
    return absl::OkStatus();
  }

  absl::Status Take(grpc::ByteBuffer& bytes, bool may_be_batch) {
    wire::ScratchMessage<v1::StreamRequest> scratch;
    v1::StreamRequest& message = *scratch;
    ASSIGN_OR_RETURN(const wire::Frame frame, wire::Frame::Decode(bytes, message));
    const uint64_t id = message.call_id();
    if (!message.batch().empty()) {
      const bool is_alone = id == 0 && !message.has_header() && frame.chunks().empty() &&
                            !message.cancel() && !message.confirm();
      if (may_be_batch && is_alone) return TakeBatch(message);
      return InvalidArgument("a batch may have no other field beside it, and no batch in it");
    }
    if (!message.destinations().empty() || !message.filled().empty()) {
      return InvalidArgument("only a stream in shared memory takes destinations and filled");
    }
    if (message.has_header()) RETURN_IF_ERROR(OpenCall(id, *message.mutable_header()));
    if (message.has_header() && message.confirm()) to_confirm_.insert(id);
    if (id > highest_id_) return InvalidArgument("call ", id, " has had no header");
    Call* call = Find(id);
    if (call == nullptr) return absl::OkStatus();

    for (const wire::Frame::Chunk& chunk : frame.chunks()) {
      if (std::byte* place = call->Receive(chunk.tensor, chunk.offset, chunk.size)) {
        frame.CopyPayload(chunk, place);
        if (!message.has_header()) NoteInput(*call);
      }
    }
    if (message.cancel()) call->Fail(absl::CancelledError("the client cancelled the call"));
    call->Advance();
    GiveTurn(*call);
    return absl::OkStatus();
  }

  absl::Status OpenCall(uint64_t id, v1::ExecuteRequest& header) {
    if (Find(id) != nullptr) {
      return InvalidArgument("call ", id, " is still open, but has a second header");
    }
    if (!highest_id_) half_duplex_ = context().client_metadata().contains("opkiln-half-duplex");
    highest_id_ = std::max(highest_id_.value_or(0), id);
    CallSpec spec;
    const absl::Status checked = DecodeCall(endpoint().core.catalogue(), header, spec);
    return Open(id, std::move(spec), checked).status();
  }

  bool Answer(Call& call, wire::MessageWriter& frame) override {
    wire::ScratchMessage<v1::StreamResponse> scratch;
    v1::StreamResponse& message = *scratch;
    message.set_call_id(call.id());
    if (to_confirm_.erase(call.id()) > 0 && call.status().ok()) {
      message.set_accepted(true);
      frame.AddFields(message);
      return false;
    }
    const std::vector<std::string> handles = call.KeepOutputs();
    if (!call.status().ok()) {
      *message.mutable_error() = wire::EncodeError(call.status());
      frame.AddFields(message);
      return true;
    }
    const bool is_first = call.record().bytes_out == 0;
    if (is_first) DescribeOutputs(call, handles, *message.mutable_outputs());
    int64_t bytes = 0;
    const int64_t room = FrameRoom();
    while (const auto piece = call.TakeOutput(room - bytes)) {
      frame.AddChunk(piece->output, piece->offset, piece->bytes);
      bytes += piece->bytes.size();
    }
    // After a large frame the stats come alone, so that a client which has them may count on the
    // call's memory being free.
    const bool is_last = call.ended() && !call.has_output() && bytes <= kSmallResultBytes / 2;
    if (is_last) EncodeStats(call.stats(), *message.mutable_stats());
    frame.AddFields(message);
    return is_last;
  }

  std::optional<uint64_t> highest_id_;
  // A call's results wait for its end. A proxy that can jam on traffic both ways asks for that.
  bool half_duplex_ = false;
  absl::flat_hash_set<uint64_t> to_confirm_;
};

}  // namespace

void KilnService::AddCallMethods(Methods& methods) {
  methods.emplace_back("opkiln.v1.Kiln.Execute", kCarriesTensors, HandledBy<ExecuteHandler>());
  methods.emplace_back("opkiln.v1.Kiln.ExecuteStream", kCarriesTensors,
                       HandledBy<ExecuteStreamHandler>());
}

}  // namespace opkiln::rpc
