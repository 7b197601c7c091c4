#include "service/rpc/kiln_service.h"

#include "service/exec/warming.h"
#include "service/local/local_server.h"
#include "service/models/graph_messages.h"
#include "service/models/link.h"
#include "service/version.h"

namespace opkiln::rpc {
namespace {

constexpr size_t kMostListedPlans = 10'000;

void Describe(const Operator& op, v1::OperatorInfo& info) {
  info.set_name(std::string(op.name));
  info.set_summary(std::string(op.summary));
  for (const InputDef& def : op.inputs) {
    v1::ArgumentInfo& input = *info.add_inputs();
    input.set_name(std::string(def.name));
    for (DType dtype : def.dtypes.List()) input.add_dtypes(std::string(Name(dtype)));
    input.set_optional(def.presence == Presence::kOptional);
    input.set_variadic(def.presence == Presence::kVariadic);
    input.set_sequence(def.kind != InputKind::kTensor);
    input.set_decides_shape(def.role == InputRole::kDecidesShape);
    input.set_own_dtype(def.role == InputRole::kSeparate || input.decides_shape());
    if (def.role == InputRole::kScalar || input.decides_shape()) {
      input.set_attribute(std::string(def.attribute()));
    }
  }
  for (absl::string_view name : op.outputs) {
    v1::ArgumentInfo& output = *info.add_outputs();
    output.set_name(std::string(name));
    output.set_optional(info.outputs_size() > op.required_outputs);
    output.set_variadic(op.variadic_outputs);
  }
  for (const AttributeDef& def : op.attributes) {
    v1::AttributeInfo& attribute = *info.add_attrs();
    attribute.set_name(std::string(def.name));
    attribute.set_type(std::string(Name(def.type)));
    attribute.set_optional(def.optional || def.default_value);
    for (absl::string_view choice : def.choices) attribute.add_choices(std::string(choice));
    if (!def.default_value) continue;
    const auto* text = std::get_if<std::string>(&*def.default_value);
    attribute.set_default_value(text != nullptr ? *text : ToString(*def.default_value));
  }
}

void Describe(const Device& device, v1::DeviceStatus& status) {
  const Device::Usage usage = device.usage();
  status.set_name(device.name());
  status.set_soc(std::string(device.soc().name));
  status.set_vector_cores(device.soc().vector_cores);
  status.set_unified_buffer_bytes(device.soc().unified_buffer_bytes);
  status.set_capacity_bytes(usage.capacity);
  status.set_used_bytes(usage.used);
  status.set_resident_bytes(usage.resident);
  status.set_peak_bytes(usage.peak);
  status.set_queue_depth(usage.queued);
  status.set_busy_seconds(ToSeconds(usage.busy));
}

void Describe(const CacheLevel& level, v1::CacheStatus& status) {
  status.set_level(std::string(level.name));
  status.set_entries(level.entries);
  status.set_bytes(level.bytes);
  status.set_capacity_bytes(level.capacity_bytes);
  status.set_hits(level.hits);
  status.set_misses(level.misses);
  status.set_evictions(level.evictions);
}

void Describe(const ModelStatus& model, v1::ModelStatus& status) {
  status.set_name(model.name);
  status.set_version(model.version);
  status.set_state(std::string(Name(model.state)));
  status.set_is_default(model.is_default);
  status.set_failure(std::string(model.failure.message()));
  status.set_calls(model.calls.successes());
  status.set_failed_calls(model.calls.failures());
  status.set_call_seconds(ToSeconds(model.calls.success_time));
  if (!model.graph) return;
  status.set_hash(model.graph->composite->hash);
  status.set_weight_bytes(model.graph->weight_bytes());
}

void Describe(ServerCore& core, bool with_plans, v1::GetStatusResponse& response) {
  response.set_version(Version());
  response.set_replica(core.handles().replica());
  response.set_uptime_seconds(ToSeconds(core.uptime()));
  response.set_isa(std::string(TraitsOf(core.cache().isa()).name));
  response.set_threads(core.workers().threads());
  response.set_default_soc(std::string(core.devices().default_soc().name));
  response.set_handles(core.handles().size() + core.states().size());
  for (const auto& device : core.devices().devices()) Describe(*device, *response.add_devices());
  const KernelCache::Usage cache = core.cache().usage();
  response.set_compiles(cache.compiles);
  for (const CacheLevel& level : cache.levels) Describe(level, *response.add_caches());
  for (const auto& entry : core.cache().Plans(with_plans ? kMostListedPlans : 0)) {
    v1::PlanStatus& plan = *response.add_plans();
    plan.set_key(entry.key);
    plan.set_hits(entry.hits);
    plan.set_bytes(entry.bytes);
  }
}

}  // namespace

void KilnService::AddMethods(Methods& methods) {
  const auto add = [&](const char* name, Method::Factory factory, Method::Rules rules = {}) {
    methods.emplace_back(absl::StrCat("opkiln.v1.Kiln.", name), rules, std::move(factory));
  };
  const auto streamed_by = [this](auto body) {
    return HandledBy<BlockingHandler>(std::bind_front(body, this));
  };
  AddCallMethods(methods);
  // A call's graph and its attributes, with room to spare.
  add("Compile", AnsweredBy(this, &KilnService::Compile), {.largest_message = 16 * kMiB});
  // Every handle that a server can hold.
  add("Release", AnsweredBy(this, &KilnService::Release), {.largest_message = 64 * kMiB});
  add("PutGraph", AnsweredBy(this, &KilnService::PutGraph),
      {.largest_message = wire::kMaxMessageBytes, .fields = kFieldsOfGraph});
  add("ListGraphs", AnsweredBy(this, &KilnService::ListGraphs));
  add("DeleteGraph", AnsweredBy(this, &KilnService::DeleteGraph));
  add("SaveGraph", streamed_by(&KilnService::SaveGraph));
  add("LoadGraph", streamed_by(&KilnService::LoadGraph), kCarriesTensors);
  add("LoadOnnx", streamed_by(&KilnService::LoadOnnx), kCarriesTensors);
  add("ListOperators", AnsweredBy(this, &KilnService::ListOperators));
  add("GetStatus", AnsweredBy(this, &KilnService::GetStatus));
  add("OpenSharedMemory", AnsweredBy(this, &KilnService::OpenSharedMemory));
}

absl::Status KilnService::Release(const RequestInfo& info, const v1::ReleaseRequest& request,
                                  v1::ReleaseResponse& response) {
  core_.handles().Expire(Clock::now());
  int released = 0;
  for (const std::string& handle : request.handles()) {
    if (core_.handles().Release(handle, info.caller) || core_.states().Release(handle, info.caller))
      ++released;
  }
  response.set_released(released);
  return absl::OkStatus();
}

absl::Status KilnService::Register(const RequestInfo& info,
                                   std::shared_ptr<const LoadedGraph> graph,
                                   const GraphTable::Naming& naming,
                                   v1::PutGraphResponse& response) {
  if (naming.restores && naming.restored_hash != graph->composite->hash) {
    return absl::FailedPreconditionError(
        "the server no longer has the model, and its file or its weights have changed since it "
        "was loaded; load it again");
  }
  RETURN_IF_ERROR(core_.graphs().CheckMayReplace(info.caller, naming, graph->doubt));
  if (const Callee holder = core_.graphs().Use(info.caller, naming.name, Clock::now());
      holder.is_named_graph() && holder.graph->composite->hash != graph->composite->hash) {
    Warm(core_, graph, holder.recent->List(), info.is_cancelled);
    if (info.is_cancelled()) return absl::CancelledError("the client went away");
  }
  ASSIGN_OR_RETURN(const GraphTable::Listed listed,
                   core_.graphs().Put(info.caller, std::move(graph), naming, Clock::now()));
  DescribeGraph(listed, *response.mutable_graph());
  response.set_replica(core_.handles().replica());
  return absl::OkStatus();
}

absl::Status KilnService::PutGraph(const RequestInfo& info, v1::PutGraphRequest& request,
                                   v1::PutGraphResponse& response) {
  ASSIGN_OR_RETURN(const GraphTable::Naming naming, NamingOf(request));
  const auto find_handle = [&](const std::string& handle) {
    return core_.handles().Use(handle, info.caller, Clock::now());
  };
  ASSIGN_OR_RETURN(const LinkedGraph linked, DecodeGraph(*request.mutable_graph(), find_handle,
                                                         core_.catalogue().CurrentPlugins()));
  RETURN_IF_ERROR(core_.CheckServing());
  const GraphLoader::Request load{.soc = request.soc(), .is_cancelled = info.is_cancelled};
  ASSIGN_OR_RETURN(auto graph, core_.loader().FindOrLoad(info.caller, linked, load));
  return Register(info, std::move(graph), naming, response);
}

absl::Status KilnService::ListGraphs(const RequestInfo& info, const v1::ListGraphsRequest& request,
                                     v1::ListGraphsResponse& response) {
  if (!request.name().empty()) {
    ASSIGN_OR_RETURN(const auto listed, core_.catalogue().DescribeGraph(info.caller, request.name(),
                                                                        info.is_cancelled));
    DescribeGraph(listed, *response.add_graphs());
    return absl::OkStatus();
  }
  for (const GraphTable::Listed& listed : core_.catalogue().ListGraphs(info.caller)) {
    DescribeGraph(listed, *response.add_graphs());
  }
  return absl::OkStatus();
}

absl::Status KilnService::DeleteGraph(const RequestInfo& info,
                                      const v1::DeleteGraphRequest& request,
                                      v1::DeleteGraphResponse& /*response*/) {
  return core_.catalogue().DeleteGraph(info.caller, request.name());
}

absl::Status KilnService::ListOperators(const RequestInfo& info,
                                        const v1::ListOperatorsRequest& request,
                                        v1::ListOperatorsResponse& response) {
  const std::string& name = request.name();
  if (!name.empty()) {
    ASSIGN_OR_RETURN(const Callee callee,
                     core_.catalogue().Await(info.caller, name, info.is_cancelled));
    if (callee.graph) DescribeAsOperator(*callee.graph->composite, name, *response.add_operators());
  }
  const auto list = [&](absl::string_view family, const Operator& op) {
    if (!name.empty() && name != op.name) return;
    v1::OperatorInfo& listed = *response.add_operators();
    listed.set_family(std::string(family));
    Describe(op, listed);
  };
  for (const Family& family : AllFamilies()) {
    for (const Operator& op : family.operators) list(family.name, op);
  }
  const auto contents = core_.catalogue().plugins().contents();
  for (const auto& [plugin_name, plugin] : contents->plugins) list("Plugins", plugin->op());
  return absl::OkStatus();
}

absl::Status KilnService::GetStatus(const RequestInfo& info, const v1::GetStatusRequest& request,
                                    v1::GetStatusResponse& response) {
  Describe(core_, request.plans(), response);
  for (const ModelStatus& model : core_.catalogue().ModelsOf(info.caller))
    Describe(model, *response.add_models());
  return absl::OkStatus();
}

absl::Status KilnService::OpenSharedMemory(const RequestInfo& info,
                                           const v1::OpenSharedMemoryRequest& /*request*/,
                                           v1::OpenSharedMemoryResponse& response) {
  local_.IssueTicket(info, response);
  return absl::OkStatus();
}

}  // namespace opkiln::rpc
