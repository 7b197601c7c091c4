#include "service/http/rest_service.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "kernels/tensor/status.h"
#include "proto/limits.h"
#include "proto/message_json.h"
#include "service/device/rejection.h"
#include "service/exec/blocking_call.h"
#include "service/host/json_reader.h"
#include "service/http/json_request.h"

namespace opkiln::http {
namespace {

using nlohmann::ordered_json;

template <typename Question, typename Answer>
using Method = absl::Status (InferenceProtocol::*)(const RequestInfo&, const Question&, Answer&);

// Asks what gRPC would, and gives its answer as JSON.
template <typename Question, typename Answer>
absl::StatusOr<ordered_json> AskAsJson(InferenceProtocol& protocol, Method<Question, Answer> method,
                                       const Request& request, const Question& options = {}) {
  Question question;
  question.MergeFrom(options);
  if constexpr (requires { question.version(); }) {
    question.set_name(request.route.model);
    question.set_version(request.route.version);
  }
  if constexpr (requires { question.model_name(); }) question.set_model_name(request.route.model);
  Answer answer;
  RETURN_IF_ERROR((protocol.*method)(request.info, question, answer));
  return wire::ToJson(answer);
}

// The value under `key` in a body that is empty or a JSON object, or else null.
absl::StatusOr<ordered_json> OptionOf(const Request& request, const char* key) {
  if (absl::StripAsciiWhitespace(request.body).empty()) return ordered_json();
  ASSIGN_OR_RETURN(const ordered_json body, json_reader::ParseJson(request.body));
  if (!body.is_object()) return json_reader::Expected("an object", body);
  return body.value(key, ordered_json());
}

absl::StatusOr<ordered_json> ListRepository(InferenceProtocol& protocol, const Request& request) {
  ASSIGN_OR_RETURN(const ordered_json ready, OptionOf(request, "ready"));
  inference::RepositoryIndexRequest question;
  question.set_ready(ready == true);
  ASSIGN_OR_RETURN(ordered_json index,
                   AskAsJson(protocol, &InferenceProtocol::RepositoryIndex, request, question));
  for (ordered_json& model : index["models"]) {
    if (model["reason"].get_ref<const std::string&>().empty()) model.erase("reason");
  }
  return index["models"];
}

absl::StatusOr<ordered_json> LoadModel(InferenceProtocol& protocol, const Request& request) {
  ASSIGN_OR_RETURN(const ordered_json parameters, OptionOf(request, "parameters"));
  inference::RepositoryModelLoadRequest question;
  for (const auto& parameter : parameters.items())
    (*question.mutable_parameters())[parameter.key()];
  return AskAsJson(protocol, &InferenceProtocol::RepositoryModelLoad, request, question);
}

absl::StatusOr<ordered_json> AnswerAsJson(InferenceProtocol& protocol, const Request& request) {
  using Protocol = InferenceProtocol;
  switch (request.route.endpoint) {
    case Endpoint::kServerMetadata:
      return AskAsJson(protocol, &Protocol::ServerMetadata, request);
    case Endpoint::kModelReady:
      return AskAsJson(protocol, &Protocol::ModelReady, request);
    case Endpoint::kModelMetadata:
      return AskAsJson(protocol, &Protocol::ModelMetadata, request);
    case Endpoint::kModelConfig: {
      ASSIGN_OR_RETURN(ordered_json answer, AskAsJson(protocol, &Protocol::ModelConfig, request));
      // Triton's examples read this, and 0 means that the dims are the whole shapes.
      answer["config"]["max_batch_size"] = 0;
      return answer["config"];
    }
    case Endpoint::kModelStatistics:
      return AskAsJson(protocol, &Protocol::ModelStatistics, request);
    case Endpoint::kRepositoryIndex:
      return ListRepository(protocol, request);
    case Endpoint::kRepositoryModelLoad:
      return LoadModel(protocol, request);
    case Endpoint::kRepositoryModelUnload:
      return AskAsJson(protocol, &Protocol::RepositoryModelUnload, request);
    default:
      return ordered_json{{"live", true}};
  }
}

int64_t BytesOfResponse(const Call& call, const InferEcho& echo, const BinaryOutputs& binary) {
  // Most float32 values take about so much as text.
  constexpr int64_t kBytesOfValue = 12;
  int64_t bytes = 0;
  for (size_t i = 0; i < (echo.outputs.empty() ? call.outputs().size() : echo.outputs.size());
       ++i) {
    const size_t given = echo.graph || echo.outputs.empty() ? i : echo.outputs[i];
    const TensorDesc& desc = call.outputs()[given].desc;
    bytes += binary.Has(i) ? desc.bytes() : desc.elements() * kBytesOfValue;
  }
  return bytes;
}

absl::Status CheckFitsOneResponse(int64_t bytes) {
  if (bytes <= wire::kMaxMessageBytes) return absl::OkStatus();
  return Reject(Rejection::kTooLarge,
                absl::StrCat("the result takes ", FormatBytes(bytes), ", but a response holds ",
                             FormatBytes(wire::kMaxMessageBytes),
                             ", so ask for binary data, or use gRPC's ExecuteStream"));
}

}  // namespace

Response RestService::Answer(Request& request) {
  if (request.route.endpoint == Endpoint::kModelInfer) return Infer(request);
  absl::StatusOr<Response> response = Ask(request);
  if (response.ok()) return *std::move(response);
  gate_.Report(request.info, response.status(), {request.peer});
  return ErrorResponse(response.status());
}

// A probe's "no" is no failure, and stays out of the log.
absl::StatusOr<Response> RestService::Ask(const Request& request) {
  RETURN_IF_ERROR(request.checked);
  if (request.route.endpoint == Endpoint::kServerReady) {
    const absl::Status serving = core_.CheckServing();
    return serving.ok() ? JsonResponse({{"ready", true}}) : ErrorResponse(serving);
  }
  ASSIGN_OR_RETURN(const ordered_json answer, AnswerAsJson(protocol_, request));
  if (request.route.endpoint == Endpoint::kModelReady && answer["ready"] == false) {
    return ErrorResponse(
        absl::NotFoundError(absl::StrCat("no model ", Quote(request.route.model),
                                         " is ready; POST /v2/repository/index gives any reason")));
  }
  return JsonResponse(answer);
}

absl::Status RestService::ParseRaw(const Request& request, inference::ModelInferRequest& message) {
  inference::ModelMetadataRequest question;
  question.set_name(request.route.model);
  question.set_version(request.route.version);
  inference::ModelMetadataResponse model;
  RETURN_IF_ERROR(protocol_.ModelMetadata(request.info, question, model));
  if (model.inputs_size() != 1 || std::ranges::count(model.inputs(0).shape(), kAnySize) > 1) {
    return InvalidArgument(
        "a body with no JSON suits only a model of one input with at most one free size");
  }
  const auto& listed = model.inputs(0);
  TensorDesc slice{*ParseDType(listed.datatype()),
                   Shape(listed.shape().begin(), listed.shape().end())};
  std::ranges::replace(slice.shape, kAnySize, 1);
  RETURN_IF_ERROR(Validate(slice));
  auto& input = *message.add_inputs();
  input.set_name(listed.name());
  input.set_datatype(listed.datatype());
  *input.mutable_shape() = listed.shape();
  std::ranges::replace(*input.mutable_shape(), kAnySize,
                       std::ssize(request.body) / std::max<int64_t>(slice.bytes(), 1));
  message.add_raw_input_contents(request.body);
  (*message.mutable_parameters())["binary_data_output"].set_bool_param(true);
  return absl::OkStatus();
}

absl::Status RestService::Parse(const Request& request, inference::ModelInferRequest& message) {
  RETURN_IF_ERROR(request.checked);
  message.set_model_name(request.route.model);
  message.set_model_version(request.route.version);
  size_t json_bytes = request.body.size();
  if (!request.json_length.empty()) {
    if (!absl::SimpleAtoi(request.json_length, &json_bytes))
      return InvalidArgument(kJsonLengthHeader, " is ", Quote(request.json_length), ", not a size");
    if (json_bytes == 0) return ParseRaw(request, message);
  }
  const auto to_parse = static_cast<int64_t>(std::min(json_bytes, request.body.size()));
  RETURN_IF_ERROR(request.hold(std::ssize(request.body) + kMemoryOfJson * to_parse));
  return ParseInferRequest(request.body, json_bytes, message);
}

Response RestService::Infer(Request& request) {
  inference::ModelInferRequest message;
  absl::Status checked = Parse(request, message);
  std::string().swap(request.body);
  checked.Update(request.hold(static_cast<int64_t>(message.ByteSizeLong())));
  const BinaryOutputs binary(message);
  CallSpec spec;
  InferEcho echo;
  if (checked.ok()) checked = DecodeInference(core_, request.info.caller, message, spec, echo);
  BlockingCall running(core_, [&](const Call& call) {
    return CheckFitsOneResponse(BytesOfResponse(call, echo, binary));
  });
  Call& call = running.Run(spec, checked, request.info.is_cancelled);
  if (call.status().ok()) {
    const absl::Status held = request.hold(BytesOfResponse(call, echo, binary));
    if (!held.ok()) call.Fail(held);
  }
  Response response = call.status().ok() ? InferResponse(EncodeInference(call, echo), binary)
                                         : ErrorResponse(call.status());
  call.Close();
  if (const CallRecord& record = call.record(); Gate::Reports(request.info, record.status)) {
    gate_.Report(request.info, record.status,
                 {request.peer, record.op, record.model, /*call=*/"", record.total});
  }
  return response;
}

}  // namespace opkiln::http
