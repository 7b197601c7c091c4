// The Compile RPC: warms the cache for a call, and explains it.
#include "kernels/explain/graphviz.h"
#include "kernels/flow/external.h"
#include "kernels/flow/flow.h"
#include "proto/convert.h"
#include "service/exec/call_messages.h"
#include "service/exec/resolve.h"
#include "service/rpc/kiln_service.h"

namespace opkiln::rpc {
namespace {

// Plans a call, or those segments and plugins of its flow that need no value of a run.
class Compiler {
 public:
  // None for what only a run can tell.
  using Descs = std::vector<std::optional<Graph::Input>>;

  Compiler(ServerCore& core, const RequestInfo& info, const v1::CompileRequest& wishes,
           v1::CompileResponse& response)
      : core_(core),
        info_(info),
        wishes_(wishes),
        plugins_(core.catalogue().CurrentPlugins()),
        response_(response) {}

  // Nobody gains from warming a server that is stopping.
  absl::Status CheckWanted() const {
    return info_.is_cancelled() ? absl::CancelledError("the client went away")
                                : core_.CheckServing();
  }

  // Gives the outputs.
  absl::StatusOr<Descs> Compile(const PlanRequest& request, const KernelCache::Planner& planner) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Executable> executable, Find(request, planner));
    if (executable->flow) return CompileFlow(*executable->flow, request);
    stats_.tiles += executable->tiles;
    const uint64_t bytes = executable->DeviceBytes(core_.workers().threads());
    response_.set_memory_bytes(std::max(response_.memory_bytes(), bytes));
    RETURN_IF_ERROR(Explain(request, planner, *executable));
    Descs outputs;
    for (const auto& output : executable->memory->outputs)
      outputs.emplace_back(Graph::Input{output.desc});
    return outputs;
  }

  CallStats& stats() { return stats_; }

 private:
  // Plans on this thread, and leaves the cache as it is.
  absl::StatusOr<Executable> PlanAside(const PlanRequest& request,
                                       const KernelCache::Planner& planner,
                                       std::vector<Listing>* listings = nullptr) const {
    absl::Status wanted;
    const auto keep_going = [&](int64_t /*work*/) { return (wanted = CheckWanted()).ok(); };
    absl::StatusOr<Executable> executable = planner(request, {listings, keep_going});
    RETURN_IF_ERROR(wanted);
    return executable;
  }

  absl::StatusOr<std::shared_ptr<const Executable>> Find(const PlanRequest& request,
                                                         const KernelCache::Planner& planner) {
    if (wishes_.plan_only()) {
      ASSIGN_OR_RETURN(Executable planned, PlanAside(request, planner));
      return std::make_shared<const Executable>(std::move(planned));
    }
    const Time start = Clock::now();
    ASSIGN_OR_RETURN(const KernelCache::Found found,
                     core_.cache().Await(request, planner, [this] { return CheckWanted(); }));
    if (found.outcome != CacheOutcome::kPlan) stats_.compile += Clock::now() - start;
    stats_.cache = std::max(stats_.cache, found.outcome);
    return found.executable;
  }

  absl::StatusOr<Descs> CompileFlow(const Flow& flow, const PlanRequest& request) {
    if (wishes_.graphviz()) {
      return InvalidArgument(
          "a drawing shows one plan, but this call has a plugin, control flow or sizes that depend "
          "on data");
    }
    if (wishes_.explain()) AddListing({"Flow", Print(flow)});
    Descs values;
    for (int i = 0; i < std::ssize(request.inputs); ++i) {
      values.push_back(request.inputs[i]);
      if (request.sequences.contains(i)) i += request.sequences.at(i);
    }
    if (const auto& graph = request.graph) {
      RETURN_IF_ERROR(graph->CheckInputCount(values.size() - graph->weights.size()));
      NamedSizes named;
      for (size_t i = 0; i < graph->inputs.size(); ++i) {
        if (values[i]) RETURN_IF_ERROR(graph->inputs[i].Check(values[i]->desc, named));
      }
    }
    values.resize(flow.values);
    for (const Flow::Step& step : flow.steps) {
      if (step.segment) RETURN_IF_ERROR(CompileIfKnown(step, request, values));
      if (step.external)
        RETURN_IF_ERROR(AtExternalNode(*step.external, CompilePlugin(step, request, values)));
    }
    Descs outputs;
    for (const Flow::Read& output : flow.outputs) outputs.push_back(values[output.value]);
    return outputs;
  }

  absl::Status CompileIfKnown(const Flow::Step& step, const PlanRequest& call, Descs& values) {
    PlanRequest request{.soc = call.soc,
                        .engine = call.engine,
                        .multiplier = call.multiplier,
                        .leeway = call.leeway};
    request.graph = step.segment;
    for (size_t i = 0; i < step.reads.size(); ++i) {
      const std::optional<Graph::Input>& input =
          request.inputs.emplace_back(values[step.reads[i]->value]);
      const bool decides_shape =
          i < step.segment->inputs.size() && step.segment->inputs[i].decides_shape;
      if (!input || (decides_shape && !input->contents)) return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Descs outputs, Compile(request, MakeExecutable));
    for (size_t i = 0; i < outputs.size(); ++i) values[*step.writes[i]] = outputs[i];
    return absl::OkStatus();
  }

  absl::Status CompilePlugin(const Flow::Step& step, const PlanRequest& call, Descs& values) {
    PlanRequest request{.soc = call.soc};
    for (const std::optional<Flow::Read>& read : step.reads) {
      if (read && !values[read->value]) return absl::OkStatus();
      request.inputs.push_back(read ? values[read->value] : std::nullopt);
    }
    ASSIGN_OR_RETURN(const PluginPlanner planner, plugins_.CallNode(*step.external, request));
    ASSIGN_OR_RETURN(const Descs outputs, Compile(request, planner));
    for (size_t i = 0; i < std::min(outputs.size(), step.writes.size()); ++i) {
      if (step.writes[i]) values[*step.writes[i]] = outputs[i];
    }
    return absl::OkStatus();
  }

  absl::Status Explain(const PlanRequest& request, const KernelCache::Planner& planner,
                       const Executable& executable) {
    if (wishes_.explain()) {
      std::vector<Listing> listings;
      RETURN_IF_ERROR(PlanAside(request, planner, &listings).status());
      for (const Listing& listing : listings) AddListing(listing);
      if (request.graph) AddListing({"Kernels", Print(MapKernels(request, executable))});
    }
    if (wishes_.graphviz()) response_.set_graphviz(PrintGraphviz(MapKernels(request, executable)));
    if (!wishes_.assembly()) return absl::OkStatus();
    if (request.engine == Engine::kSim) {
      AddListing({"Assembly", "none: only the jit engine makes machine code\n"});
      return absl::OkStatus();
    }
    for (const KernelSummary& kernel : executable.Kernels()) {
      for (const Routine* routine : kernel.routines) {
        RETURN_IF_ERROR(CheckWanted());
        ASSIGN_OR_RETURN(std::string text, Assemble(*routine, core_.cache().isa()));
        AddListing({"Assembly", std::move(text)});
      }
    }
    return absl::OkStatus();
  }

  void AddListing(const Listing& listing) {
    v1::Listing& message = *response_.add_listings();
    message.set_title(listing.title);
    message.set_text(listing.text);
  }

  ServerCore& core_;
  const RequestInfo& info_;
  const v1::CompileRequest& wishes_;
  const PluginSet plugins_;
  v1::CompileResponse& response_;
  CallStats stats_;
};

}  // namespace

absl::Status KilnService::Compile(const RequestInfo& info, v1::CompileRequest& request,
                                  v1::CompileResponse& response) {
  CallSpec spec{.caller = info.caller};
  RETURN_IF_ERROR(DecodeCall(core_.catalogue(), *request.mutable_call(), spec));
  RETURN_IF_ERROR(core_.CheckServing());
  ASSIGN_OR_RETURN(const ResolvedCall call, AwaitResolved(core_, spec, info.is_cancelled));
  if (request.graphviz() && call.request.serial != 0) {
    return InvalidArgument("a plugin is one kernel, and has no drawing");
  }
  Compiler compiler(core_, info, request, response);
  ASSIGN_OR_RETURN(const Compiler::Descs outputs, compiler.Compile(call.request, call.planner));
  for (const std::optional<Graph::Input>& output : outputs) {
    v1::Tensor& tensor = *response.add_outputs();
    if (output) wire::EncodeDesc(output->desc, tensor);
  }
  compiler.stats().graph = call.request.graph;
  EncodeStats(compiler.stats(), *response.mutable_stats());
  if (request.plan_only()) response.mutable_stats()->clear_cache();
  response.mutable_stats()->set_soc(std::string(call.request.soc->name));
  return absl::OkStatus();
}

}  // namespace opkiln::rpc
