#include "service/exec/flow_run.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <utility>

#include "kernels/lower/lowering.h"
#include "kernels/tensor/status.h"
#include "service/device/rejection.h"

namespace opkiln {
namespace {

// What the host spends on a tensor beside its contents.
constexpr int64_t kTensorOverhead = 128;
// The times keep their executables alive, and a Loop may meet any number of those.
constexpr size_t kMostTimedExecutables = 4096;

}  // namespace

FlowRun::FlowRun(ServerCore& core, Device& device, const Admission& admission,
                 const Run::Options& options, CallStats stats)
    : core_(core),
      device_(device),
      admission_(admission),
      options_{options.threads, options.trace, options.times_steps, Run::Sink::kFlow},
      input_bytes_(admission.InputBytes()),
      plugins_(core.catalogue().CurrentPlugins()),
      stats_(std::move(stats)) {}

Workers::Job FlowRun::AsJob(const Flow& flow, PlanRequest request) {
  const auto run = [this, &flow, request = std::move(request)](int64_t, int64_t) {
    const Time start = Clock::now();
    const Duration compiled_before = stats_.compile;
    if (request.engine == Engine::kSim || options_.trace) stats_.profile.emplace();
    if (options_.trace) trace_.emplace(*request.soc);
    results_ = Interpret(flow, request, *this);
    if (trace_) stats_.profile->trace = trace_->Finish();
    stats_.execute = Clock::now() - start - (stats_.compile - compiled_before);
  };
  return {.items = {.yields = true}, .run = run, .cancelled = &cancelled_};
}

absl::Status FlowRun::MakeRoom(int64_t bytes) {
  const int64_t wanted = HeldBytes() + bytes;
  Device::Reservation& reservation = *admission_.reservation();
  if (wanted <= reservation.bytes()) return absl::OkStatus();
  absl::Status grown = reservation.Resize(wanted);
  if (RejectionOf(grown) == Rejection::kQueueFull) wanted_bytes_ = wanted;
  return grown;
}

Charge FlowRun::Count(int64_t bytes, Buffer owned) {
  struct Counter {
    Counter(std::shared_ptr<std::atomic<int64_t>> sum, int64_t part, Buffer buffer)
        : total(std::move(sum)), bytes(part), owned(std::move(buffer)) {
      *total += bytes;
    }
    ~Counter() { *total -= bytes; }

    const std::shared_ptr<std::atomic<int64_t>> total;
    const int64_t bytes;
    const Buffer owned;
  };
  return std::make_shared<const Counter>(live_bytes_, bytes, std::move(owned));
}

Buffer FlowRun::Counted(const Buffer& buffer) {
  return {Count(buffer.size() + kTensorOverhead, buffer), buffer.data(), buffer.size()};
}

absl::StatusOr<Buffer> FlowRun::Allocate(int64_t bytes) {
  RETURN_IF_ERROR(MakeRoom(bytes + kTensorOverhead));
  ASSIGN_OR_RETURN(const Buffer buffer, core_.buffers().Allocate(bytes));
  return Counted(buffer);
}

absl::StatusOr<Charge> FlowRun::Reserve(int64_t bytes) {
  RETURN_IF_ERROR(MakeRoom(bytes));
  return Count(bytes);
}

absl::Status FlowRun::Checkpoint() {
  if (Workers::Yield() && !cancelled_) return absl::OkStatus();
  return absl::CancelledError("the call was cancelled");
}

absl::StatusOr<std::shared_ptr<const Executable>> FlowRun::Find(const PlanRequest& request) {
  return Await(request, MakeExecutable);
}

absl::StatusOr<std::shared_ptr<const Executable>> FlowRun::Await(
    const PlanRequest& request, const KernelCache::Planner& planner) {
  const Time start = Clock::now();
  ASSIGN_OR_RETURN(KernelCache::Found found,
                   core_.cache().Await(request, planner, [this] { return Checkpoint(); }));
  if (found.outcome != CacheOutcome::kPlan) stats_.compile += Clock::now() - start;
  stats_.cache = std::max(stats_.cache, found.outcome);
  return std::move(found.executable);
}

absl::StatusOr<std::vector<RunTensor>> FlowRun::Execute(
    const std::shared_ptr<const Executable>& executable, const PlanRequest& request,
    const RunValues& inputs) {
  return RunExecutable(executable, request, inputs, "");
}

absl::StatusOr<std::vector<RunTensor>> FlowRun::CallExternal(const Graph::Node& node,
                                                             PlanRequest request,
                                                             const RunValues& inputs) {
  ASSIGN_OR_RETURN(const PluginPlanner planner, plugins_.CallNode(node, request));
  ASSIGN_OR_RETURN(const auto executable, Await(request, planner));
  return RunExecutable(executable, request, inputs, TitleOf(node));
}

Descriptions FlowRun::DescribeExternal(const Graph::Node& node, PlanRequest request) {
  ASSIGN_OR_RETURN(const PluginPlanner planner, plugins_.CallNode(node, request));
  ASSIGN_OR_RETURN(const auto executable, Await(request, planner));
  return OutputDescs(*executable);
}

absl::StatusOr<std::vector<RunTensor>> FlowRun::RunExecutable(
    const std::shared_ptr<const Executable>& executable, const PlanRequest& request,
    const RunValues& inputs, const std::string& plugin_node) {
  const BufferAssignment& memory = *executable->memory;
  int64_t bytes =
      executable->DeviceBytes(options_.threads) + kTensorOverhead * std::ssize(memory.outputs);
  std::vector<std::shared_ptr<const ResidentTensor>> residents(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    bytes -= memory.buffers[i].bytes;
    const auto* tensor = std::get_if<RunTensor>(&inputs[i]);
    if (tensor != nullptr && tensor->resident)
      residents[i] = admission_.residents()[*tensor->resident];
  }
  Preparations preparations(memory, residents, device_);
  RETURN_IF_ERROR(MakeRoom(bytes - preparations.found_bytes()));
  const std::vector<Buffer> prepared = preparations.Found();
  ASSIGN_OR_RETURN(CallBuffers buffers, CallBuffers::Create(request.inputs, core_.buffers()));
  RETURN_IF_ERROR(buffers.AllocateRest(*executable, core_.buffers(), prepared));
  Run::Options options = options_;
  options.trace = trace_ && !trace_->is_full();
  Run run(*executable, buffers, device_, prepared, options);
  RETURN_IF_ERROR(RunToEnd(run));
  AddStats(executable, run, plugin_node);
  preparations.Keep(buffers.all(), *admission_.reservation());

  std::vector<RunTensor> results;
  results.reserve(memory.outputs.size());
  // Several outputs may name one buffer, or an input's, which is counted already.
  absl::flat_hash_map<int, Buffer> counted;
  for (const auto& [desc, buffer, room] : memory.outputs) {
    if (buffer < memory.inputs) {
      const auto& input = std::get<RunTensor>(inputs[buffer]);
      results.push_back({desc, input.contents, input.resident});
      continue;
    }
    const auto [place, is_new] = counted.try_emplace(buffer);
    if (is_new) place->second = Counted(buffers.all()[buffer]);
    results.push_back({desc, place->second});
  }
  return results;
}

absl::Status FlowRun::RunToEnd(Run& run) {
  while (run.PickTiles()) {
    RETURN_IF_ERROR(Checkpoint());
    if (run.is_brief()) {
      run.RunHere();
    } else {
      const auto ended = std::make_shared<std::promise<void>>();
      const std::future<void> end = ended->get_future();
      core_.batcher().Submit(run.simulates() ? core_.simulators() : core_.workers(), run,
                             [ended] { ended->set_value(); });
      while (end.wait_for(std::chrono::microseconds(500)) != std::future_status::ready) {
        if (!Checkpoint().ok()) run.Cancel();
      }
      run.EndRound();
      // A round that was cancelled has left tiles out.
      RETURN_IF_ERROR(Checkpoint());
    }
    RETURN_IF_ERROR(run.Commit());
  }
  return Checkpoint();
}

void FlowRun::AddStats(const std::shared_ptr<const Executable>& executable, Run& run,
                       const std::string& plugin_node) {
  stats_.tiles += executable->tiles;
  stats_.shared_products += run.shared_products();
  if (const std::optional<sim::Profile>& profile = run.profile()) {
    // On the jit engine, only plugins give one.
    if (!stats_.profile) stats_.profile.emplace();
    if (trace_) trace_->Append(profile->trace, stats_.profile->cycles, plugin_node);
    stats_.profile->Add(*profile);
  }
  if (!options_.times_steps) return;
  const std::pair key(executable.get(), plugin_node);
  if (const auto place = timed_.find(key); place != timed_.end()) {
    std::vector<Duration>& times = stats_.step_times[place->second].times;
    std::ranges::transform(times, run.step_times(), times.begin(), std::plus());
  } else if (timed_.size() < kMostTimedExecutables) {
    timed_.emplace(key, stats_.step_times.size());
    stats_.step_times.push_back({executable, std::move(run.step_times()), plugin_node});
  }
}

}  // namespace opkiln
