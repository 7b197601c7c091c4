#include "service/exec/resolve.h"

#include <algorithm>
#include <functional>

#include "kernels/flow/external.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

absl::Status CheckEngine(const CallSpec& spec, const PlanRequest& request) {
  const Engine engine = request.engine;
  // A graph's plugins are simulated on either engine.
  if (spec.trace && engine != Engine::kSim &&
      !(request.graph && HasExternalNodes(*request.graph))) {
    return InvalidArgument("only the sim engine makes a trace; ask for that engine too");
  }
  if (spec.time_kernels && engine != Engine::kJit) {
    return InvalidArgument("only the jit engine times kernels; the sim engine makes a trace");
  }
  return absl::OkStatus();
}

// Any call takes `exact`, unless its operator has an attribute of that name.
absl::Status ResolveLeeway(PlanRequest& request) {
  const bool is_own = request.op != nullptr &&
                      std::ranges::count(request.op->attributes, "exact", &AttributeDef::name) > 0;
  Attribute is_exact = int64_t{0};
  if (const auto found = request.attributes.find("exact");
      found != request.attributes.end() && !is_own) {
    is_exact = std::move(found->second);
    request.attributes.erase(found);
  }
  if (is_exact != Attribute(0) && is_exact != Attribute(1))
    return InvalidArgument("exact is ", ToString(is_exact).substr(0, 80),
                           ", but must be true or false");
  request.leeway = {.reorders = is_exact == Attribute(0), .guesses = true};
  return absl::OkStatus();
}

absl::Status ResolveInputs(HandleTable& handles, const CallSpec& spec, ResolvedCall& call) {
  PlanRequest& request = call.request;
  // A step need not list the carried inputs at the end.
  const size_t least = spec.step && request.graph ? request.graph->inputs.size() : 0;
  call.residents.resize(std::max(spec.inputs.size(), least));
  request.inputs.resize(call.residents.size());
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    const CallSpec::Input& input = spec.inputs[i];
    if (input.desc) request.inputs[i] = {*input.desc, input.contents};
    if (input.handle.empty()) continue;
    ASSIGN_OR_RETURN(call.residents[i], handles.Use(input.handle, spec.caller, Clock::now()));
    const ResidentTensor& resident = *call.residents[i];
    if (input.desc.value_or(resident.desc) != resident.desc) {
      return InvalidArgument("input ", i, " is described as ", ToString(*input.desc),
                             ", but its handle holds ", ToString(resident.desc));
    }
    request.inputs[i] = resident.AsInput();
    if (call.device == nullptr && (spec.soc.empty() || request.soc == &resident.device->soc())) {
      call.device = resident.device;
      request.soc = &call.device->soc();
    }
  }
  return absl::OkStatus();
}

absl::Status ResolveSequences(const CallSpec& spec, PlanRequest& request) {
  for (int i = 0; i < std::ssize(spec.inputs); ++i) {
    const std::optional<int64_t>& length = spec.inputs[i].sequence_length;
    if (!length) continue;
    if (!request.is_dynamic()) {
      return InvalidArgument("input ", i, " is a sequence, but ",
                             request.graph ? "the graph" : spec.op, " takes tensors");
    }
    const auto items = absl::MakeSpan(request.inputs).subspan(i + 1, *length);
    if (std::ranges::count_if(items, [](const auto& item) { return item.has_value(); }) < *length) {
      return InvalidArgument("input ", i, " starts a sequence of ", *length,
                             ", but fewer tensors follow it");
    }
    if (spec.step)
      return InvalidArgument("input ", i, " is a sequence, but a step takes only tensors");
    request.sequences.emplace(i, *length);
  }
  return absl::OkStatus();
}

// Kernels read a view in place, unless its gaps would count against the device for more than it
// does.
void ResolveViews(const CallSpec& spec, PlanRequest& request) {
  if (request.engine != Engine::kJit || request.is_dynamic() || spec.step) return;
  for (int i = 0; i < std::ssize(spec.inputs); ++i) {
    const std::optional<SharedInput>& shared = spec.inputs[i].shared;
    if (shared && shared->view && shared->bytes.size() / 2 <= spec.inputs[i].desc->bytes()) {
      request.views.emplace(i, *shared->view);
    }
  }
}

absl::Status ResolveOutputs(const CallSpec& spec, PlanRequest& request) {
  if (request.graph) {
    ASSIGN_OR_RETURN(request.picks, request.graph->PickOutputs(spec.output_names, spec.outputs));
  } else if (!spec.output_names.empty()) {
    return InvalidArgument("only a graph's outputs are picked by name; give ", spec.op,
                           " a count of outputs");
  } else {
    request.outputs = spec.outputs;
  }
  return absl::OkStatus();
}

// A call that draws on another budget than the weights is charged for them, as for any such handle.
absl::Status AddWeights(DevicePool& devices, const LoadedGraph& graph, ResolvedCall& call) {
  PlanRequest& request = call.request;
  Device* home = graph.devices.front();
  if (call.device == nullptr && request.soc == &home->soc()) {
    ASSIGN_OR_RETURN(call.device, graph.devices.size() == 1 ? home : devices.Pick(*request.soc));
  }
  const LoadedGraph::Weights& weights = graph.WeightsFor(call.device);
  call.residents.insert(call.residents.end(), weights.begin(), weights.end());
  request.inputs.reserve(call.residents.size());
  for (const auto& weight : weights) request.inputs.emplace_back(weight->AsInput());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Callee> FindCallee(ServerCore& core, const CallSpec& spec) {
  if (spec.callee) return *spec.callee;
  if (spec.graph) {
    ASSIGN_OR_RETURN(auto graph, core.loader().LoadCarried(spec.caller, *spec.graph, spec.soc));
    return Callee{.graph = std::move(graph)};
  }
  if (spec.step && !spec.step->starts) {
    const auto state = core.states().Use(StateTable::KeyOf(spec), spec.caller, Clock::now());
    const State::Origin* origin = state ? &state->origin() : nullptr;
    if (origin != nullptr && origin->callee.graph &&
        (spec.op == origin->key || spec.op == origin->graph)) {
      return origin->callee;
    }
  }
  return core.catalogue().Find(spec.caller, spec.op);
}

absl::StatusOr<ResolvedCall> Resolve(ServerCore& core, const CallSpec& spec, const Callee& callee) {
  const LoadedGraph* graph = callee.graph.get();
  ResolvedCall call{.request = {.op = callee.op,
                                .attributes = spec.attributes,
                                .out_dtype = spec.out_dtype,
                                .engine = spec.engine,
                                .multiplier = BestMultiplier(core.cache().isa()),
                                .graph = graph != nullptr ? graph->composite : nullptr},
                    .planner = MakeExecutable};
  PlanRequest& request = call.request;
  if (callee.plugin) call.planner = CallPlugin(callee.plugin, request);
  RETURN_IF_ERROR(CheckEngine(spec, request));
  ASSIGN_OR_RETURN(request.soc, core.devices().SocOrDefault(spec.soc));
  if (graph != nullptr && graph->soc != nullptr && spec.soc.empty()) request.soc = graph->soc;
  RETURN_IF_ERROR(ResolveInputs(core.handles(), spec, call));
  RETURN_IF_ERROR(ResolveSequences(spec, request));
  RETURN_IF_ERROR(ResolveOutputs(spec, request));
  RETURN_IF_ERROR(ResolveLeeway(request));
  ResolveViews(spec, request);
  if (graph != nullptr && !graph->copies.empty()) {
    RETURN_IF_ERROR(AddWeights(core.devices(), *graph, call));
    call.graph = callee.graph;
  }
  return call;
}

absl::StatusOr<ResolvedCall> AwaitResolved(ServerCore& core, const CallSpec& spec,
                                           const std::function<bool()>& is_cancelled) {
  absl::StatusOr<Callee> callee = FindCallee(core, spec);
  if (IsNotLoaded(callee.status()))
    callee = core.catalogue().Await(spec.caller, spec.op, is_cancelled);
  RETURN_IF_ERROR(callee.status());
  return Resolve(core, spec, *callee);
}

ResolvedCall WithoutCallee(const CallSpec& spec) {
  ResolvedCall call;
  call.residents.resize(spec.inputs.size());
  for (const CallSpec::Input& input : spec.inputs) {
    std::optional<Graph::Input>& known = call.request.inputs.emplace_back();
    if (input.desc && input.handle.empty()) known = {*input.desc, input.contents};
  }
  return call;
}

}  // namespace opkiln
