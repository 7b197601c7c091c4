// ModelInfer and ModelStreamInfer.
#include "absl/strings/str_join.h"
#include "kernels/tensor/layout.h"
#include "service/rpc/inference/inference_service.h"
#include "service/rpc/inference/model.h"
#include "service/rpc/inference/request.h"
#include "service/rpc/stream_handler.h"
#include "service/rpc/unary_handler.h"

namespace opkiln::rpc {
namespace {

using inference::ModelInferResponse;
using inference::ModelStreamInferResponse;

void Describe(const TensorDesc& desc, ModelInferResponse::InferOutputTensor& output) {
  output.set_datatype(DatatypeName(desc.dtype));
  output.mutable_shape()->Assign(desc.shape.begin(), desc.shape.end());
  if (desc.format == Format::kNd) return;
  const TensorDesc original = Original(desc);
  auto& parameters = *output.mutable_parameters();
  parameters["format"].set_string_param(std::string(Name(desc.format)));
  parameters["ori_format"].set_string_param(std::string(Name(original.format)));
  parameters["ori_shape"].set_string_param(ToString(original.shape));
}

// Parameters hold no lists, so each pipe has one of its own.
void Describe(const sim::Profile& profile, ModelInferResponse& response) {
  auto& parameters = *response.mutable_parameters();
  parameters["cycles"].set_int64_param(profile.cycles);
  parameters["cores"].set_int64_param(profile.cores);
  parameters["buffer_peak_bytes"].set_int64_param(profile.buffer_peak_bytes);
  parameters["buffer_capacity_bytes"].set_int64_param(profile.buffer_capacity_bytes);
  parameters["limiting_pipe"].set_string_param(std::string(Name(profile.limiting_pipe)));
  for (sim::Pipe pipe : sim::kPipes) {
    parameters["busy_cycles." + std::string(Name(pipe))].set_int64_param(profile.busy(pipe));
  }
  parameters["scalar_fallbacks"].set_string_param(absl::StrJoin(profile.scalar_fallbacks, "; "));
  if (!profile.trace.empty()) parameters["trace"].set_string_param(profile.trace);
}

// Adds the call's result to the fields that `response` has. After a failure there is none.
wire::MessageWriter EncodeResult(Call& call, const InferEcho& echo, ModelInferResponse response) {
  response.set_model_name(echo.model);
  response.set_model_version(kModelVersion);
  response.set_id(echo.id);
  wire::MessageWriter writer;
  if (call.status().ok()) {
    auto& parameters = *response.mutable_parameters();
    parameters["cache"].set_string_param(std::string(Name(call.stats().cache)));
    parameters["device"].set_string_param(call.stats().device->name());
    if (const auto& profile = call.stats().profile) Describe(*profile, response);
    const std::vector<Buffer> contents = call.TakeWholeOutputs();
    for (size_t i = 0; i < (echo.outputs.empty() ? contents.size() : echo.outputs.size()); ++i) {
      const size_t position = echo.outputs.empty() ? i : echo.outputs[i];
      auto& output = *response.add_outputs();
      output.set_name(echo.graph ? echo.graph->outputs[position].name
                                 : OutputName(*call.record().op, position));
      Describe(call.outputs()[position].desc, output);
      writer.AddBytes(ModelInferResponse::kRawOutputContentsFieldNumber, contents[position]);
    }
  }
  writer.AddFields(response);
  return writer;
}

class InferHandler final : public UnaryHandler {
 public:
  InferHandler(const Endpoint& where, Method& method, InferenceStatistics* statistics)
      : UnaryHandler(where, method), statistics_(*statistics) {}

 private:
  void OnClosed(const Call& call) override { statistics_.Add(call.record(), echo_.graph); }

  absl::Status Decode(grpc::ByteBuffer& bytes, CallSpec& spec) override {
    inference::ModelInferRequest message;
    RETURN_IF_ERROR(wire::Parse(bytes, message));
    return DecodeInference(endpoint().executor, visit().caller, message, spec, echo_);
  }

  grpc::ByteBuffer Encode(Call& call) override { return EncodeResult(call, echo_, {}).Finish(); }

  InferenceStatistics& statistics_;
  InferEcho echo_;
};

class StreamInferHandler final : public StreamHandler {
 public:
  StreamInferHandler(const Endpoint& where, Method& method, InferenceStatistics* statistics)
      : StreamHandler(where, method, Order::kAsRequested), statistics_(*statistics) {}

 private:
  void OnClosed(const Call& call) override {
    const auto echo = echoes_.extract(call.id());
    statistics_.Add(call.record(), echo ? echo.mapped().graph : nullptr);
  }
  bool HasPartialAnswer(const Call& /*call*/) const override { return false; }

  absl::Status Dispatch(grpc::ByteBuffer& bytes) override {
    inference::ModelInferRequest message;
    RETURN_IF_ERROR(wire::Parse(bytes, message));
    const uint64_t id = ++requests_;
    CallSpec spec;
    const absl::Status checked =
        DecodeInference(endpoint().executor, visit().caller, message, spec, echoes_[id]);
    ASSIGN_OR_RETURN(Call * call, Open(id, std::move(spec), checked));
    LimitToOneMessage(*call);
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
    ModelInferResponse result;
    (*result.mutable_parameters())["triton_final_response"].set_bool_param(true);
    writer.AddMessage(ModelStreamInferResponse::kInferResponseFieldNumber,
                      EncodeResult(call, echoes_[call.id()], std::move(result)));
    return true;
  }

  bool WantsErrorsAsStatus() {
    const auto header = context().client_metadata().find("triton_grpc_error");
    return header != context().client_metadata().end() && header->second == "true";
  }

  InferenceStatistics& statistics_;
  uint64_t requests_ = 0;
  absl::flat_hash_map<uint64_t, InferEcho> echoes_;
};

}  // namespace

void InferenceService::AddCallMethods(Methods& methods) {
  methods.emplace_back("inference.GRPCInferenceService.ModelInfer", kCarriesTensors,
                       HandledBy<InferHandler>(&statistics_));
  methods.emplace_back("inference.GRPCInferenceService.ModelStreamInfer", kCarriesTensors,
                       HandledBy<StreamInferHandler>(&statistics_));
}

}  // namespace opkiln::rpc
