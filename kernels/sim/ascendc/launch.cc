#include "kernels/sim/ascendc/launch.h"

#include "kernels/sim/ascendc/crashes.h"
#include "kernels/sim/ascendc/scheduler.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

// As the device's compiler picks it, for a kernel that does not say.
abi::Task TaskOf(const abi::Traits& traits) {
  if (traits.task != abi::Task::kUnstated) return traits.task;
  if (!traits.uses_cube_unit) return abi::Task::kVector;
  return traits.uses_vector_unit ? abi::Task::kCubeAndTwoVectors : abi::Task::kCube;
}

}  // namespace

absl::StatusOr<Profile> RunKernel(const KernelLaunch& launch) {
  Findings findings(launch.allowed, launch.on_finding);
  std::optional<Scheduler> scheduler;
  const CrashReporter crashes(
      reinterpret_cast<const void*>(launch.kernel.run), [&](Site site, const std::string& how) {
        const Core* const core = scheduler ? scheduler->running_core() : nullptr;
        const std::string place = site.known() || core == nullptr
                                      ? site.Prefix()
                                      : core->site().Prefix() + "after this line, ";
        launch.on_crash(absl::StrCat(place, launch.name, how,
                                     core != nullptr ? core->grid().SuffixOf(core->id()) : ""));
      });
  // A kernel states its task in its first lines, so a wrong guess has done nothing yet.
  Scheduler::Declaration declared{TaskOf(*launch.kernel.traits)};
  while (true) {
    scheduler.emplace(launch, findings, declared);
    RETURN_IF_ERROR(scheduler->Run());
    if (scheduler->declared().task == declared.task) return scheduler->Finish();
    declared = scheduler->declared();
  }
}

}  // namespace opkiln::sim
