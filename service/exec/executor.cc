#include "service/exec/executor.h"

#include <malloc.h>

#include "service/device/rejection.h"
#include "service/graphs/link.h"
#include "service/host/limits.h"

namespace opkiln {
namespace {

constexpr auto kHousekeepingPeriod = std::chrono::milliseconds(250);
constexpr auto kIdleMemoryLife = std::chrono::seconds(5);
// A plugin's thread only waits for its process. With so many, a few that loop delay no other.
constexpr int kPluginThreads = 32;

absl::Status CheckOptions(const ServerOptions& options) {
  constexpr int kMostThreads = 1024;
  if (options.threads < 0 || options.threads > kMostThreads) {
    return InvalidArgument("--threads must be from 0 to ", kMostThreads);
  }
  if (options.queue_depth < 0) return InvalidArgument("--queue-depth must not be negative");
  if (options.cache_size < 0) return InvalidArgument("--cache-size must not be negative");
  if (options.device_memory.value_or(1) <= 0 || options.device_memory > 1024 * 1024 * kGiB) {
    return InvalidArgument("--device-memory must be above 0, and at most 1 PiB");
  }
  if (options.stall_timeout <= Duration::zero()) {
    return InvalidArgument("--stall-timeout must be above 0");
  }
  if (options.plugin_timeout <= Duration::zero()) {
    return InvalidArgument("--plugin-timeout must be above 0");
  }
  return absl::OkStatus();
}

std::unique_ptr<DiskCache> OpenDisk(const ServerOptions& options, const Jit& jit) {
  if (options.cache_dir.empty()) return nullptr;
  const std::string build = BuildFingerprint();
  if (build.empty()) {
    options.log.Warn("disk_cache_off", {{"message", "this program cannot read its own file"}});
    return nullptr;
  }
  return std::make_unique<DiskCache>(options.cache_dir, options.cache_dir_size,
                                     build + jit.target(), options.log);
}

absl::Status CheckEngine(const CallSpec& spec, Engine engine) {
  if (spec.trace && engine != Engine::kSim) {
    return InvalidArgument("only the sim engine makes a trace; ask for that engine too");
  }
  if (spec.time_kernels && engine != Engine::kJit) {
    return InvalidArgument("only the jit engine times kernels; the sim engine makes a trace");
  }
  return absl::OkStatus();
}

// The rest is for the cache, for gRPC's buffers and for the inputs of calls that wait.
int64_t SharedBudgetBytes() { return UsableMemoryBytes() / 10 * 7; }

}  // namespace

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(const ServerOptions& options) {
  RETURN_IF_ERROR(CheckOptions(options));
  const auto socs = DevicePool::ParseList(options.devices);
  if (!socs.ok()) return WithContext("--devices", socs.status());
  auto plugins = PluginTable::Load(options.plugin_dir, options.plugin_timeout);
  if (!plugins.ok()) return WithContext("--plugin-dir", plugins.status());
  RETURN_IF_ERROR(CheckExecutableMemory());
  ASSIGN_OR_RETURN(const Isa isa, ChooseIsa(options.isa));
  ASSIGN_OR_RETURN(std::unique_ptr<Jit> jit, Jit::Create(isa));
  const int threads = options.threads != 0 ? options.threads : UsableCpus();
  std::unique_ptr<DiskCache> disk = OpenDisk(options, *jit);
  return std::unique_ptr<Executor>(
      new Executor(options, threads, *socs, std::move(jit), std::move(disk), *std::move(plugins)));
}

// Compiles get half of the threads at most, so that a burst of them leaves room for warm calls.
Executor::Executor(const ServerOptions& options, int threads, const std::vector<const Soc*>& socs,
                   std::unique_ptr<Jit> jit, std::unique_ptr<DiskCache> disk, PluginTable plugins)
    : stall_timeout_(options.stall_timeout),
      devices_(socs,
               {.memory_bytes = options.device_memory.value_or(0),
                .queue_calls = options.queue_depth,
                .workers = threads},
               SharedBudgetBytes(), Pace::Patience(stall_timeout_)),
      buffers_(devices_.total().capacity),
      plugins_(std::move(plugins)),
      cache_(std::move(jit), options.cache_size, std::max(threads / 2, 1), std::move(disk)),
      metrics_(cache_, devices_),
      workers_(threads),
      simulators_(plugins_.empty() ? threads : std::max(threads, kPluginThreads)),
      housekeeper_(kHousekeepingPeriod, [this] { KeepHouse(); }),
      // gRPC's buffers come from malloc, which is tuned to keep what a burst made it take.
      heap_trimmer_(kIdleMemoryLife, [] { malloc_trim(0); }) {}

absl::StatusOr<const Soc*> Executor::SocOrDefault(const std::string& name) const {
  return name.empty() ? &devices_.default_soc() : FindSoc(name);
}

absl::StatusOr<std::shared_ptr<const HeldGraph>> Executor::ResolveGraph(const CallSpec& spec) {
  if (spec.found_graph) return spec.found_graph;
  const std::string& key = spec.graph ? spec.graph->composite->hash : spec.op;
  if (auto known = graphs_.Use(spec.caller, key, Clock::now())) return known;
  if (!spec.graph)
    return IsGraphHash(key) ? UnknownGraph(key) : plugins_.FindOperator(key).status();
  ASSIGN_OR_RETURN(const Soc* soc, SocOrDefault(spec.soc));
  ASSIGN_OR_RETURN(Device * device, devices_.Pick(*soc));
  // This may be a poller's thread, which must not wait. Nobody has asked to keep the weights, so
  // they give way to calls.
  const auto evict = [this, caller = spec.caller, key] { graphs_.EvictCarried(caller, key); };
  ASSIGN_OR_RETURN(HeldGraph held,
                   Hold(*spec.graph, {.devices = {device}, .evict = evict}, buffers_));
  auto graph = std::make_shared<const HeldGraph>(std::move(held));
  RETURN_IF_ERROR(graphs_.Put(spec.caller, graph, "", Clock::now()).status());
  return graph;
}

absl::Status Executor::ResolveInputs(const CallSpec& spec, ResolvedCall& call) {
  PlanRequest& request = call.request;
  call.residents.resize(spec.inputs.size());
  request.inputs.resize(spec.inputs.size());
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    const CallSpec::Input& input = spec.inputs[i];
    if (input.desc) request.inputs[i] = {*input.desc, input.contents};
    if (input.handle.empty()) continue;
    ASSIGN_OR_RETURN(call.residents[i], handles_.Use(input.handle, spec.caller, Clock::now()));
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

// A call that draws on another budget than the weights is charged for them, as for any such handle.
absl::Status Executor::AddWeights(const HeldGraph& graph, ResolvedCall& call) {
  PlanRequest& request = call.request;
  Device* home = graph.devices.front();
  if (call.device == nullptr && request.soc == &home->soc()) {
    ASSIGN_OR_RETURN(call.device, graph.devices.size() == 1 ? home : devices_.Pick(*request.soc));
  }
  const HeldGraph::Weights& weights = graph.WeightsFor(call.device);
  call.residents.insert(call.residents.end(), weights.begin(), weights.end());
  request.inputs.reserve(call.residents.size());
  for (const auto& weight : weights) request.inputs.emplace_back(weight->AsInput());
  return absl::OkStatus();
}

absl::StatusOr<ResolvedCall> Executor::Resolve(const CallSpec& spec) {
  const Plugin* plugin = plugins_.PluginOrNull(spec.op);
  ResolvedCall call{.request = {.op = plugin != nullptr ? &plugin->op() : OperatorOrNull(spec.op),
                                .attributes = spec.attributes,
                                .out_dtype = spec.out_dtype,
                                .outputs = spec.outputs,
                                .engine = plugin != nullptr ? Engine::kSim : spec.engine,
                                .multiplier = BestMultiplier(cache_.isa())},
                    .plugin = plugin};
  PlanRequest& request = call.request;
  std::shared_ptr<const HeldGraph> graph;
  if (request.op == nullptr) {
    ASSIGN_OR_RETURN(graph, ResolveGraph(spec));
    request.graph = graph->composite;
  }
  RETURN_IF_ERROR(CheckEngine(spec, request.engine));
  ASSIGN_OR_RETURN(request.soc, SocOrDefault(spec.soc));
  if (graph && graph->soc != nullptr && spec.soc.empty()) request.soc = graph->soc;
  RETURN_IF_ERROR(ResolveInputs(spec, call));
  if (graph && !graph->copies.empty()) {
    RETURN_IF_ERROR(AddWeights(*graph, call));
    call.graph = graph;
  }
  return call;
}

absl::StatusOr<KernelCache::Found> Executor::Find(const ResolvedCall& call, Finder find_kernels) {
  if (call.plugin == nullptr) return find_kernels(call.request);
  ASSIGN_OR_RETURN(Executable executable, call.plugin->Prepare(call.request));
  return KernelCache::Found{std::move(executable)};
}

absl::StatusOr<KernelCache::Found> Executor::Find(const ResolvedCall& call) {
  return Find(call, [this](const PlanRequest& request) { return cache_.Find(request); });
}

absl::StatusOr<CompiledCall> Executor::Compile(const CallSpec& spec, Finder find_kernels) {
  RETURN_IF_ERROR(CheckServing());
  ASSIGN_OR_RETURN(ResolvedCall call, Resolve(spec));
  ASSIGN_OR_RETURN(KernelCache::Found found, Find(call, find_kernels));
  return CompiledCall{std::move(call.request), std::move(found), call.plugin};
}

absl::StatusOr<CompiledCall> Executor::CompileAhead(const CallSpec& spec) {
  return Compile(spec, [this](const PlanRequest& request) { return cache_.Get(request); });
}

absl::StatusOr<CompiledCall> Executor::PlanOnly(const CallSpec& spec) {
  return Compile(spec, [](const PlanRequest& request) -> absl::StatusOr<KernelCache::Found> {
    ASSIGN_OR_RETURN(Plan plan, MakePlan(request));
    return KernelCache::Found{{std::make_shared<const Plan>(std::move(plan))}};
  });
}

absl::Status Executor::CheckGraphName(const std::string& name) const {
  // ONNX's other operators may run here one day.
  if (absl::IsNotFound(plugins_.FindOperator(name).status())) return graphs_.CheckName(name);
  return InvalidArgument("a graph cannot have the name ", name, ", which is an operator's");
}

absl::StatusOr<const Soc*> Executor::SocOfWeights(const LinkedGraph& graph,
                                                  const std::string& name) const {
  const Soc* soc = name.empty() ? SocOfHandles(graph) : nullptr;
  return soc != nullptr ? soc : SocOrDefault(name);
}

HoldOptions Executor::OptionsToHold(std::vector<Device*> devices, const Fill& fill) const {
  return {.devices = std::move(devices),
          .patience = stall_timeout_,
          .multiplier = BestMultiplier(cache_.isa()),
          .threads = workers_.threads(),
          .fill = fill};
}

absl::StatusOr<HeldGraph> Executor::HoldGraph(const LinkedGraph& graph, const std::string& soc,
                                              const Fill& fill) {
  RETURN_IF_ERROR(CheckServing());
  ASSIGN_OR_RETURN(const Soc* home, SocOfWeights(graph, soc));
  ASSIGN_OR_RETURN(Device * device, PickDevice(graph, *home, devices_));
  ASSIGN_OR_RETURN(HeldGraph held, Hold(graph, OptionsToHold({device}, fill), buffers_));
  if (!graph.weights.empty()) held.soc = home;
  return held;
}

absl::StatusOr<HeldGraph> Executor::HoldOnEachDevice(const LinkedGraph& graph, const Fill& fill) {
  return Hold(graph, OptionsToHold(devices_.DevicesOf(devices_.default_soc()), fill), buffers_);
}

absl::StatusOr<std::shared_ptr<const HeldGraph>> Executor::FindOrHoldGraph(
    const std::string& caller, const LinkedGraph& graph, const std::string& soc) {
  RETURN_IF_ERROR(CheckServing());
  ASSIGN_OR_RETURN(const Soc* home, SocOfWeights(graph, soc));
  auto known = graphs_.Use(caller, graph.composite->hash, Clock::now());
  if (known && known->soc == home) return known;
  ASSIGN_OR_RETURN(HeldGraph held, HoldGraph(graph, soc));
  return std::make_shared<const HeldGraph>(std::move(held));
}

CallRecord Executor::RecordFor(const CallSpec& spec) const {
  const bool is_graph = spec.graph || spec.found_graph || IsGraphHash(spec.op);
  return {.op = is_graph ? &AnyGraph() : plugins_.OperatorOrNull(spec.op),
          .soc = SocOrDefault(spec.soc).value_or(nullptr)};
}

absl::Status Executor::CheckServing() const {
  return draining_ ? Reject(Rejection::kDraining, "this server is stopping") : absl::OkStatus();
}

void Executor::KeepHouse() {
  handles_.Expire(Clock::now());
  devices_.ExpireClaims(Clock::now());
  graphs_.EvictUnused(Clock::now());
  buffers_.Trim(Clock::now() - kIdleMemoryLife);
}

}  // namespace opkiln
