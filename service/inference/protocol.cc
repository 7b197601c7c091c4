#include "service/inference/protocol.h"

#include "service/inference/model.h"
#include "service/version.h"

namespace opkiln {
namespace {

constexpr const char* kPlatform = "opkiln";

void Describe(const InferenceModel::Tensor& tensor,
              inference::ModelMetadataResponse::TensorMetadata* out) {
  out->set_name(tensor.name);
  out->set_datatype(DatatypeName(tensor.dtype));
  out->mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
}

template <typename Message>
Message* Configure(const InferenceModel::Tensor& tensor, Message* out) {
  out->set_name(tensor.name);
  if (inference::DataType type{}; DataType_Parse("TYPE_" + DatatypeName(tensor.dtype), &type)) {
    out->set_data_type(type);
  }
  out->mutable_dims()->Assign(tensor.shape.begin(), tensor.shape.end());
  return out;
}

}  // namespace

absl::Status InferenceProtocol::ModelReady(const RequestInfo& info,
                                           const inference::ModelReadyRequest& request,
                                           inference::ModelReadyResponse& response) {
  response.set_ready(
      core_.CheckServing().ok() &&
      InferenceModel::Find(core_.catalogue(), info.caller, request.name(), request.version()).ok());
  return absl::OkStatus();
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): every answer is a member.
absl::Status InferenceProtocol::ServerMetadata(const RequestInfo& /*info*/,
                                               const inference::ServerMetadataRequest& /*request*/,
                                               inference::ServerMetadataResponse& response) {
  response.set_name(kPlatform);
  response.set_version(Version());
  for (const char* extension : {"model_configuration", "parameters", "sequence", "statistics"}) {
    response.add_extensions(extension);
  }
  return absl::OkStatus();
}

absl::Status InferenceProtocol::ModelMetadata(const RequestInfo& info,
                                              const inference::ModelMetadataRequest& request,
                                              inference::ModelMetadataResponse& response) {
  ASSIGN_OR_RETURN(
      const InferenceModel model,
      InferenceModel::Find(core_.catalogue(), info.caller, request.name(), request.version()));
  response.set_name(request.name());
  response.add_versions(kModelVersion);
  response.set_platform(kPlatform);
  for (const InferenceModel::Tensor& input : model.Inputs()) Describe(input, response.add_inputs());
  for (const InferenceModel::Tensor& output : model.Outputs(info))
    Describe(output, response.add_outputs());
  return absl::OkStatus();
}

absl::Status InferenceProtocol::ModelConfig(const RequestInfo& info,
                                            const inference::ModelConfigRequest& request,
                                            inference::ModelConfigResponse& response) {
  ASSIGN_OR_RETURN(
      const InferenceModel model,
      InferenceModel::Find(core_.catalogue(), info.caller, request.name(), request.version()));
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(request.name());
  config.set_platform(kPlatform);
  for (const InferenceModel::Tensor& input : model.Inputs()) {
    Configure(input, config.add_input())->set_optional(input.optional);
  }
  for (const InferenceModel::Tensor& output : model.Outputs(info))
    Configure(output, config.add_output());
  return absl::OkStatus();
}

absl::Status InferenceProtocol::ModelStatistics(const RequestInfo& info,
                                                const inference::ModelStatisticsRequest& request,
                                                inference::ModelStatisticsResponse& response) {
  for (const std::string& name : request.name().empty() ? core_.catalogue().Names(info.caller)
                                                        : std::vector{request.name()}) {
    const absl::StatusOr<InferenceModel> model =
        InferenceModel::Find(core_.catalogue(), info.caller, name, request.version());
    // A graph may have been deleted since it was listed.
    if (!model.ok() && request.name().empty() && request.version().empty()) continue;
    RETURN_IF_ERROR(model.status());
    inference::ModelStatistics& sums = *response.add_model_stats() = statistics_.Of(*model);
    sums.set_name(name);
    sums.set_version(kModelVersion);
  }
  return absl::OkStatus();
}

absl::Status InferenceProtocol::RepositoryIndex(
    const RequestInfo& info, const inference::RepositoryIndexRequest& /*request*/,
    inference::RepositoryIndexResponse& response) {
  for (const std::string& name : core_.catalogue().Names(info.caller)) {
    auto& model = *response.add_models();
    model.set_name(name);
    model.set_version(kModelVersion);
    model.set_state("READY");
  }
  return absl::OkStatus();
}

}  // namespace opkiln
