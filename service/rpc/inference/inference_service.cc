#include "service/rpc/inference/inference_service.h"

#include <set>

#include "service/rpc/blocking_handler.h"
#include "service/rpc/inference/model.h"
#include "service/version.h"

namespace opkiln::rpc {
namespace {

constexpr const char* kPlatform = "opkiln";

std::vector<std::string> ModelNames(Executor& executor, const std::string& caller) {
  std::vector<std::string> names;
  for (const Family& family : AllFamilies()) {
    for (const Operator& op : family.operators) names.emplace_back(op.name);
  }
  for (const Operator* op : executor.plugins().Operators()) names.emplace_back(op->name);
  std::set<std::string> graphs;
  for (const GraphTable::Listed& listed : executor.graphs().List(caller)) {
    for (const auto& [name, time] : listed.names) graphs.insert(name);
  }
  names.insert(names.end(), graphs.begin(), graphs.end());
  return names;
}

void Describe(const Model::Tensor& tensor, inference::ModelMetadataResponse::TensorMetadata* out) {
  out->set_name(tensor.name);
  out->set_datatype(DatatypeName(tensor.dtype));
  out->mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
}

template <typename Message>
Message* Configure(const Model::Tensor& tensor, Message* out) {
  out->set_name(tensor.name);
  if (inference::DataType type{}; DataType_Parse("TYPE_" + DatatypeName(tensor.dtype), &type)) {
    out->set_data_type(type);
  }
  out->mutable_dims()->Assign(tensor.shape.begin(), tensor.shape.end());
  return out;
}

}  // namespace

void InferenceService::AddMethods(Methods& methods) {
  const auto add = [&](const char* name, auto answer) {
    methods.emplace_back(absl::StrCat("inference.GRPCInferenceService.", name), Method::Rules{},
                         AnsweredBy(this, answer));
  };
  AddCallMethods(methods);
  add("ModelReady", &InferenceService::ModelReady);
  add("ServerMetadata", &InferenceService::ServerMetadata);
  add("ModelMetadata", &InferenceService::ModelMetadata);
  add("ModelConfig", &InferenceService::ModelConfig);
  add("ModelStatistics", &InferenceService::ModelStatistics);
  add("RepositoryIndex", &InferenceService::RepositoryIndex);
}

absl::Status InferenceService::ModelReady(const Visit& visit,
                                          const inference::ModelReadyRequest& request,
                                          inference::ModelReadyResponse& response) {
  response.set_ready(executor_.CheckServing().ok() &&
                     Model::Find(executor_, visit.caller, request.name(), request.version()).ok());
  return absl::OkStatus();
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): every RPC is a member.
absl::Status InferenceService::ServerMetadata(const Visit& /*visit*/,
                                              const inference::ServerMetadataRequest& /*request*/,
                                              inference::ServerMetadataResponse& response) {
  response.set_name(kPlatform);
  response.set_version(Version());
  for (const char* extension : {"model_configuration", "parameters", "statistics"}) {
    response.add_extensions(extension);
  }
  return absl::OkStatus();
}

absl::Status InferenceService::ModelMetadata(const Visit& visit,
                                             const inference::ModelMetadataRequest& request,
                                             inference::ModelMetadataResponse& response) {
  ASSIGN_OR_RETURN(const Model model,
                   Model::Find(executor_, visit.caller, request.name(), request.version()));
  response.set_name(request.name());
  response.add_versions(kModelVersion);
  response.set_platform(kPlatform);
  for (const Model::Tensor& input : model.Inputs()) Describe(input, response.add_inputs());
  for (const Model::Tensor& output : model.Outputs()) Describe(output, response.add_outputs());
  return absl::OkStatus();
}

absl::Status InferenceService::ModelConfig(const Visit& visit,
                                           const inference::ModelConfigRequest& request,
                                           inference::ModelConfigResponse& response) {
  ASSIGN_OR_RETURN(const Model model,
                   Model::Find(executor_, visit.caller, request.name(), request.version()));
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(request.name());
  config.set_platform(kPlatform);
  for (const Model::Tensor& input : model.Inputs()) {
    Configure(input, config.add_input())->set_optional(input.optional);
  }
  for (const Model::Tensor& output : model.Outputs()) Configure(output, config.add_output());
  return absl::OkStatus();
}

absl::Status InferenceService::ModelStatistics(const Visit& visit,
                                               const inference::ModelStatisticsRequest& request,
                                               inference::ModelStatisticsResponse& response) {
  for (const std::string& name :
       request.name().empty() ? ModelNames(executor_, visit.caller) : std::vector{request.name()}) {
    const absl::StatusOr<Model> model =
        Model::Find(executor_, visit.caller, name, request.version());
    // A graph may have been deleted since it was listed.
    if (!model.ok() && request.name().empty() && request.version().empty()) continue;
    RETURN_IF_ERROR(model.status());
    inference::ModelStatistics& sums = *response.add_model_stats() = statistics_.Of(*model);
    sums.set_name(name);
    sums.set_version(kModelVersion);
  }
  return absl::OkStatus();
}

absl::Status InferenceService::RepositoryIndex(const Visit& visit,
                                               const inference::RepositoryIndexRequest& /*request*/,
                                               inference::RepositoryIndexResponse& response) {
  for (const std::string& name : ModelNames(executor_, visit.caller)) {
    auto& model = *response.add_models();
    model.set_name(name);
    model.set_version(kModelVersion);
    model.set_state("READY");
  }
  return absl::OkStatus();
}

}  // namespace opkiln::rpc
