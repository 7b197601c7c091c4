#include "service/inference/protocol.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/tensor/status.h"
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

void AddStatistics(const std::string& name, int64_t version, const Meter::Sums& sums,
                   inference::ModelStatisticsResponse& response) {
  inference::ModelStatistics& model = *response.add_model_stats();
  model.set_name(name);
  model.set_version(absl::StrCat(version));
  model.set_last_inference(sums.last_call.time_since_epoch() / std::chrono::milliseconds(1));
  model.set_inference_count(sums.successes());
  model.set_execution_count(sums.successes());
  const auto set = [](inference::StatisticDuration* sum, int64_t count, Duration time) {
    sum->set_count(count);
    sum->set_ns(time.count());
  };
  inference::InferStatistics& times = *model.mutable_inference_stats();
  set(times.mutable_success(), sums.successes(), sums.success_time);
  set(times.mutable_fail(), sums.failures(), sums.failure_time);
  set(times.mutable_queue(), sums.successes(), sums.stages[CallRecord::kQueue]);
  set(times.mutable_compute_input(), sums.successes(), sums.stages[CallRecord::kCompile]);
  set(times.mutable_compute_infer(), sums.successes(), sums.stages[CallRecord::kExecute]);
  set(times.mutable_compute_output(), sums.successes(), {});
}

void AddToIndex(const ModelStatus& model, inference::RepositoryIndexResponse& response) {
  using State = ModelStatus::State;
  auto& entry = *response.add_models();
  entry.set_name(model.name);
  entry.set_version(absl::StrCat(model.version));
  entry.set_state(model.takes_calls() ? "READY" : "UNAVAILABLE");
  if (model.state == State::kLoading) entry.set_state("LOADING");
  if (model.state == State::kUnloaded) entry.set_reason("unloaded");
  if (model.state == State::kOnDemand) entry.set_reason("it loads on demand");
  if (!model.failure.ok()) entry.set_reason(std::string(model.failure.message()));
}

}  // namespace

absl::StatusOr<InferenceModel> InferenceProtocol::Find(const RequestInfo& info,
                                                       const std::string& name,
                                                       const std::string& version) {
  ASSIGN_OR_RETURN(const InferenceName parsed, InferenceName::Parse(name, version));
  ASSIGN_OR_RETURN(Callee callee,
                   core_.catalogue().Await(info.caller, parsed.key, info.is_cancelled));
  return InferenceModel(std::move(callee), parsed.dtype);
}

absl::Status InferenceProtocol::ModelReady(const RequestInfo& info,
                                           const inference::ModelReadyRequest& request,
                                           inference::ModelReadyResponse& response) {
  const absl::StatusOr<InferenceName> name =
      InferenceName::Parse(request.name(), request.version());
  if (!name.ok() || name->name.empty() || !core_.CheckServing().ok()) return absl::OkStatus();
  const auto loads_on_demand = [version = ModelKey::Parse(name->key).version](const auto& model) {
    return model.version == version && model.takes_calls();
  };
  response.set_ready(
      core_.catalogue().Find(info.caller, name->key).ok() ||
      std::ranges::any_of(core_.catalogue().models().List(name->name), loads_on_demand));
  return absl::OkStatus();
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): every answer is a member.
absl::Status InferenceProtocol::ServerMetadata(const RequestInfo& /*info*/,
                                               const inference::ServerMetadataRequest& /*request*/,
                                               inference::ServerMetadataResponse& response) {
  response.set_name(kPlatform);
  response.set_version(Version());
  for (const char* extension : {"binary_tensor_data", "model_configuration", "model_repository",
                                "parameters", "sequence", "statistics"}) {
    response.add_extensions(extension);
  }
  return absl::OkStatus();
}

absl::Status InferenceProtocol::ModelMetadata(const RequestInfo& info,
                                              const inference::ModelMetadataRequest& request,
                                              inference::ModelMetadataResponse& response) {
  ASSIGN_OR_RETURN(const InferenceModel model, Find(info, request.name(), request.version()));
  response.set_name(request.name());
  const std::string name = InferenceName::Parse(request.name(), "")->name;
  for (const ModelStatus& version : core_.catalogue().models().List(name)) {
    if (version.takes_calls()) response.add_versions(absl::StrCat(version.version));
  }
  if (response.versions().empty()) response.add_versions(absl::StrCat(model.version));
  response.set_platform(kPlatform);
  for (const InferenceModel::Tensor& input : model.Inputs()) Describe(input, response.add_inputs());
  for (const InferenceModel::Tensor& output : model.Outputs(info))
    Describe(output, response.add_outputs());
  return absl::OkStatus();
}

absl::Status InferenceProtocol::ModelConfig(const RequestInfo& info,
                                            const inference::ModelConfigRequest& request,
                                            inference::ModelConfigResponse& response) {
  ASSIGN_OR_RETURN(const InferenceModel model, Find(info, request.name(), request.version()));
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(request.name());
  config.set_platform(kPlatform);
  for (const InferenceModel::Tensor& input : model.Inputs()) {
    Configure(input, config.add_input())->set_optional(input.optional);
    if (input.axis_names.empty()) continue;
    (*config.mutable_parameters())["axes:" + input.name].set_string_value(
        absl::StrJoin(input.axis_names, "\n"));
  }
  for (const InferenceModel::Tensor& output : model.Outputs(info))
    Configure(output, config.add_output());
  return absl::OkStatus();
}

absl::Status InferenceProtocol::ModelStatistics(const RequestInfo& info,
                                                const inference::ModelStatisticsRequest& request,
                                                inference::ModelStatisticsResponse& response) {
  Catalogue& catalogue = core_.catalogue();
  if (request.name().empty()) {
    for (const std::string& name : catalogue.OperatorNames())
      AddStatistics(name, 1, core_.metrics().SumsOfOperator(name), response);
    for (const ModelStatus& model : catalogue.ModelsOf(info.caller)) {
      if (model.takes_calls()) AddStatistics(model.name, model.version, model.calls, response);
    }
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const InferenceName name,
                   InferenceName::Parse(request.name(), request.version()));
  const std::optional<int64_t> version = ModelKey::Parse(name.key).version;
  for (const ModelStatus& model : catalogue.models().List(name.name)) {
    if (model.takes_calls() && model.version == version.value_or(model.version))
      AddStatistics(model.name, model.version, model.calls, response);
  }
  if (!response.model_stats().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Callee callee, catalogue.Find(info.caller, name.key));
  AddStatistics(request.name(), callee.version,
                callee.meter ? callee.meter->sums() : core_.metrics().SumsOfOperator(name.name),
                response);
  return absl::OkStatus();
}

absl::Status InferenceProtocol::RepositoryIndex(const RequestInfo& info,
                                                const inference::RepositoryIndexRequest& request,
                                                inference::RepositoryIndexResponse& response) {
  for (const std::string& name : core_.catalogue().OperatorNames())
    AddToIndex({.name = name}, response);
  for (const ModelStatus& model : core_.catalogue().ModelsOf(info.caller)) {
    if (model.takes_calls() || !request.ready()) AddToIndex(model, response);
  }
  return absl::OkStatus();
}

absl::Status InferenceProtocol::RepositoryModelLoad(
    const RequestInfo& info, const inference::RepositoryModelLoadRequest& request,
    inference::RepositoryModelLoadResponse& /*response*/) {
  if (!request.parameters().empty()) {
    return absl::UnimplementedError(
        "a model loads as the server's folder has it, so the request can have no config and no "
        "files");
  }
  if (request.model_name().empty()) return InvalidArgument("the request names no model");
  const std::string& name = request.model_name();
  const bool is_own = core_.graphs().Use(info.caller, name, Clock::now()).graph != nullptr;
  const absl::Status loaded = repository_.Load(name, gate_.CheckAdmin(info), info.is_cancelled);
  return is_own && absl::IsNotFound(loaded) ? absl::OkStatus() : loaded;
}

absl::Status InferenceProtocol::RepositoryModelUnload(
    const RequestInfo& info, const inference::RepositoryModelUnloadRequest& request,
    inference::RepositoryModelUnloadResponse& /*response*/) {
  const std::string& name = request.model_name();
  if (core_.catalogue().models().Contains(name)) {
    RETURN_IF_ERROR(gate_.CheckAdmin(info));
    return repository_.Unload(name, info.is_cancelled);
  }
  if (core_.catalogue().FindOperator(name).op != nullptr)
    return InvalidArgument(name, " is an operator, and cannot be unloaded");
  return core_.graphs().Delete(info.caller, name);
}

}  // namespace opkiln
