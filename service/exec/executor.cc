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

}  // namespace

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(const ServerOptions& options) {
  RETURN_IF_ERROR(CheckOptions(options));
  const auto socs = DevicePool::ParseList(options.devices);
  if (!socs.ok()) return WithContext("--devices", socs.status());
  auto plugins = PluginTable::Load(options.plugin_dir, options.plugin_timeout);
  if (!plugins.ok()) return WithContext("--plugin-dir", plugins.status());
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
      devices_(socs, {.memory_bytes = options.device_memory.value_or(0),
                      .queue_calls = options.queue_depth,
                      .workers = threads}),
      buffers_(devices_.capacity()),
      plugins_(std::move(plugins)),
      cache_(std::move(jit), options.cache_size, std::max(threads / 2, 1), std::move(disk)),
      metrics_(cache_, devices_),
      workers_(threads),
      simulators_(plugins_.empty() ? threads : std::max(threads, kPluginThreads)),
      housekeeper_(kHousekeepingPeriod, [this] { KeepHouse(); }),
      // gRPC's buffers come from malloc, which is tuned to keep what a burst made it take.
      heap_trimmer_(kIdleMemoryLife, [] { malloc_trim(0); }) {}

absl::Status Executor::ResolveOperator(const CallSpec& spec, PlanRequest& request) {
  if (spec.graph) {
    request.graph = spec.graph;
    return graphs_.Put(spec.caller, spec.graph, "", Clock::now()).status();
  }
  request.op = plugins_.OperatorOrNull(spec.op);
  if (request.op != nullptr) return absl::OkStatus();
  request.graph = graphs_.Use(spec.caller, spec.op, Clock::now());
  if (request.graph) return absl::OkStatus();
  return IsGraphHash(spec.op) ? UnknownGraph(spec.op) : plugins_.FindOperator(spec.op).status();
}

absl::StatusOr<ResolvedCall> Executor::Resolve(const CallSpec& spec) {
  ResolvedCall call{{.attributes = spec.attributes,
                     .out_dtype = spec.out_dtype,
                     .outputs = spec.outputs,
                     .engine = spec.engine}};
  PlanRequest& request = call.request;
  RETURN_IF_ERROR(ResolveOperator(spec, request));
  call.plugin = plugins_.PluginOrNull(spec.op);
  if (call.plugin != nullptr) request.engine = Engine::kSim;
  if (spec.trace && request.engine != Engine::kSim) {
    return InvalidArgument("only the sim engine makes a trace; ask for that engine too");
  }
  ASSIGN_OR_RETURN(request.soc, spec.soc.empty() ? &devices_.default_soc() : FindSoc(spec.soc));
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
    request.inputs[i] = {resident.desc, resident.contents, true};
    if (call.device == nullptr && (spec.soc.empty() || request.soc == &resident.device->soc())) {
      call.device = resident.device;
      request.soc = &call.device->soc();
    }
  }
  return call;
}

absl::StatusOr<KernelCache::Found> Executor::Find(const ResolvedCall& call) {
  if (call.plugin == nullptr) return cache_.Find(call.request);
  ASSIGN_OR_RETURN(Executable executable, call.plugin->Prepare(call.request));
  return KernelCache::Found{std::move(executable)};
}

absl::StatusOr<CompiledCall> Executor::CompileAhead(const CallSpec& spec) {
  RETURN_IF_ERROR(CheckServing());
  ASSIGN_OR_RETURN(ResolvedCall call, Resolve(spec));
  ASSIGN_OR_RETURN(KernelCache::Found found,
                   call.plugin != nullptr ? Find(call) : cache_.Get(call.request));
  return CompiledCall{std::move(call.request), std::move(found), call.plugin};
}

absl::StatusOr<CompiledCall> Executor::PlanOnly(const CallSpec& spec) {
  RETURN_IF_ERROR(CheckServing());
  ASSIGN_OR_RETURN(ResolvedCall call, Resolve(spec));
  if (call.plugin != nullptr) return CompileAhead(spec);
  ASSIGN_OR_RETURN(Plan plan, MakePlan(call.request));
  return CompiledCall{std::move(call.request), {{std::make_shared<const Plan>(std::move(plan))}}};
}

absl::StatusOr<GraphTable::Listed> Executor::PutGraph(const std::string& caller,
                                                      std::shared_ptr<const Composite> graph,
                                                      const std::string& name) {
  RETURN_IF_ERROR(CheckServing());
  // ONNX's other operators may run here one day.
  if (!absl::IsNotFound(plugins_.FindOperator(name).status())) {
    return InvalidArgument("a graph cannot have the name ", name, ", which is an operator's");
  }
  return graphs_.Put(caller, std::move(graph), name, Clock::now());
}

CallRecord Executor::RecordFor(const CallSpec& spec) const {
  return {.op = spec.graph || IsGraphHash(spec.op) ? &AnyGraph() : plugins_.OperatorOrNull(spec.op),
          .soc = spec.soc.empty() ? &devices_.default_soc() : FindSoc(spec.soc).value_or(nullptr)};
}

absl::Status Executor::CheckServing() const {
  return draining_ ? Reject(Rejection::kDraining, "this server is stopping") : absl::OkStatus();
}

void Executor::KeepHouse() {
  handles_.Expire(Clock::now());
  graphs_.EvictUnused(Clock::now());
  buffers_.Trim(Clock::now() - kIdleMemoryLife);
}

}  // namespace opkiln
