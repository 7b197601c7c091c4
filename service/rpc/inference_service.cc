#include "service/rpc/inference_service.h"

#include <map>

#include "service/inference/request.h"
#include "service/inference/response.h"
#include "service/rpc/blocking_handler.h"
#include "service/rpc/stream_handler.h"
#include "service/rpc/unary_handler.h"

namespace opkiln::rpc {
namespace {

using inference::ModelInferResponse;
using inference::ModelStreamInferResponse;

wire::MessageWriter WriterOf(const InferResult& result) {
  wire::MessageWriter writer;
  for (const Buffer& contents : result.contents) {
    writer.AddBytes(ModelInferResponse::kRawOutputContentsFieldNumber, contents);
  }
  writer.AddFields(result.response);
  return writer;
}

class InferHandler final : public UnaryHandler {
 public:
  InferHandler(const Endpoint& where, Method& method) : UnaryHandler(where, method) {}

 private:
  absl::Status Decode(grpc::ByteBuffer& bytes, CallSpec& spec) override {
    inference::ModelInferRequest message;
    RETURN_IF_ERROR(wire::Parse(bytes, message));
    return DecodeInference(endpoint().core, info().caller, message, spec, echo_);
  }

  grpc::ByteBuffer Encode(Call& call) override {
    return WriterOf(EncodeInference(call, echo_)).Finish();
  }

  InferEcho echo_;
};

class StreamInferHandler final : public StreamHandler {
 public:
  StreamInferHandler(const Endpoint& where, Method& method)
      : StreamHandler(where, method, Order::kAsRequested) {}

 private:
  void OnClosed(const Call& call) override { echoes_.erase(call.id()); }
  absl::Status CheckOutputs(const Call& call) const override { return CheckFitsOneMessage(call); }
  bool HasPartialAnswer(const Call& /*call*/) const override { return false; }

  absl::Status Dispatch(grpc::ByteBuffer& bytes) override {
    inference::ModelInferRequest message;
    RETURN_IF_ERROR(wire::Parse(bytes, message));
    const uint64_t id = ++requests_;
    CallSpec spec;
    const absl::Status checked =
        DecodeInference(endpoint().core, info().caller, message, spec, echoes_[id]);
    ASSIGN_OR_RETURN(Call * call, Open(id, std::move(spec), checked));
    call->Advance();
    GiveTurn(*call);
    return absl::OkStatus();
  }

  bool Answer(Call& call, wire::MessageWriter& writer) override {
    const absl::Status status = call.status();
    if (!status.ok() && WantsErrorsAsStatus()) {
      Abort(status);
      return true;
    }
    ModelStreamInferResponse answer;
    answer.set_error_message(std::string(status.message()));
    writer.AddFields(answer);
    InferResult result = EncodeInference(call, echoes_[call.id()]);
    (*result.response.mutable_parameters())["triton_final_response"].set_bool_param(true);
    writer.AddMessage(ModelStreamInferResponse::kInferResponseFieldNumber, WriterOf(result));
    return true;
  }

  bool WantsErrorsAsStatus() {
    const auto header = context().client_metadata().find("triton_grpc_error");
    return header != context().client_metadata().end() && header->second == "true";
  }

  uint64_t requests_ = 0;
  std::map<uint64_t, InferEcho> echoes_;
};

}  // namespace

void AddInferenceMethods(InferenceProtocol& protocol, Methods& methods) {
  const auto add = [&](const char* name, Method::Factory factory, Method::Rules rules = {}) {
    methods.emplace_back(absl::StrCat("inference.GRPCInferenceService.", name), rules,
                         std::move(factory));
  };
  add("ModelInfer", HandledBy<InferHandler>(), kCarriesTensors);
  add("ModelStreamInfer", HandledBy<StreamInferHandler>(), kCarriesTensors);
  add("ModelReady", AnsweredBy(&protocol, &InferenceProtocol::ModelReady));
  add("ServerMetadata", AnsweredBy(&protocol, &InferenceProtocol::ServerMetadata));
  add("ModelMetadata", AnsweredBy(&protocol, &InferenceProtocol::ModelMetadata));
  add("ModelConfig", AnsweredBy(&protocol, &InferenceProtocol::ModelConfig));
  add("ModelStatistics", AnsweredBy(&protocol, &InferenceProtocol::ModelStatistics));
  add("RepositoryIndex", AnsweredBy(&protocol, &InferenceProtocol::RepositoryIndex));
  // Triton's clients may send a model's files along, which gets a clearer refusal than for its
  // size.
  add("RepositoryModelLoad", AnsweredBy(&protocol, &InferenceProtocol::RepositoryModelLoad),
      kCarriesTensors);
  add("RepositoryModelUnload", AnsweredBy(&protocol, &InferenceProtocol::RepositoryModelUnload));
}

}  // namespace opkiln::rpc
