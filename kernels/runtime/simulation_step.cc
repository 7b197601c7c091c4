#include "kernels/runtime/simulation_step.h"

#include <algorithm>
#include <utility>

#include "kernels/sim/engine/simulate.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// How often the launch fills a unified buffer.
int64_t FillsOf(const sim::Launch& launch) {
  if (launch.cube) return launch.tiles();
  int64_t passes = 0;
  for (const sim::Script::Pass& pass : launch.script.passes) {
    passes += pass.repeats ? CeilDiv(launch.tile.steps, launch.script.chunk) : 1;
  }
  return launch.tiles() * passes;
}

// A sort gathers a key and an index for each of its candidates.
int64_t SortScratchBytes(const sim::Plan& plan) {
  int64_t bytes = 0;
  for (const sim::Launch& launch : plan.launches) bytes = std::max(bytes, 16 * launch.sort_room);
  return bytes >= kThreadScratchBytes ? bytes : 0;
}

class SimulationStep final : public Step {
 public:
  explicit SimulationStep(const sim::Plan& plan)
      : Step({.scratch_bytes = SortScratchBytes(plan), .yields = true, .simulates = true}),
        plan_(plan) {}

  absl::Status Run(const Context& context, int64_t /*begin*/, int64_t /*end*/) const override {
    ASSIGN_OR_RETURN(sim::Profile profile,
                     sim::Simulate(plan_, context.buffers, context.trace, context.yield));
    if (context.profile != nullptr) *context.profile = std::move(profile);
    return absl::OkStatus();
  }

  std::vector<KernelSummary> Kernels() const override {
    std::vector<KernelSummary> kernels;
    for (const sim::Launch& launch : plan_.launches) {
      kernels.emplace_back(launch, plan_).tiles = FillsOf(launch);
    }
    return kernels;
  }

 private:
  const sim::Plan& plan_;
};

int64_t HostBytesOf(const sim::Plan& plan) {
  int64_t bytes = int64_t{sizeof(plan)} + plan.HostBytes() + HeapBytes(plan.launches);
  for (const sim::Launch& launch : plan.launches) {
    bytes += launch.HostBytes() + HeapBytes(launch.script.places) + HeapBytes(launch.script.passes);
    for (const sim::Script::Pass& pass : launch.script.passes) {
      bytes += HeapBytes(pass.copy_in) + HeapBytes(pass.compute) + HeapBytes(pass.copy_out);
    }
  }
  return bytes;
}

}  // namespace

Executable ToExecutable(std::shared_ptr<const sim::Plan> plan) {
  Executable executable{.host_bytes = HostBytesOf(*plan)};
  for (const sim::Launch& launch : plan->launches) executable.tiles += FillsOf(launch);
  executable.steps.push_back(std::make_unique<SimulationStep>(*plan));
  executable.memory = std::move(plan);
  return executable;
}

}  // namespace opkiln
