#include "kernels/ir/schedule.h"
#include "kernels/jit/tiling.h"
#include "kernels/passes/passes.h"
#include "kernels/sim/engine/tiling.h"
#include "kernels/tensor/status.h"

namespace opkiln {

absl::Status TileForHost(Compilation& compilation) {
  jit::Plan& plan = compilation.jit;
  plan.launches.reserve(compilation.kernels.size());
  for (Kernel& kernel : compilation.kernels) {
    RETURN_IF_ERROR(compilation.Checkpoint(std::ssize(kernel.exprs)));
    plan.launches.push_back(
        jit::Tile(ScheduleKernel(std::move(kernel), plan), compilation.soc.unified_buffer_bytes));
  }
  return absl::OkStatus();
}

absl::Status TileForCores(Compilation& compilation) {
  sim::Plan& plan = compilation.sim;
  plan.soc = &compilation.soc;
  plan.launches.reserve(compilation.kernels.size());
  for (Kernel& kernel : compilation.kernels) {
    // Writing a script takes several times as long as tiling for the host does.
    RETURN_IF_ERROR(compilation.Checkpoint(4 * std::ssize(kernel.exprs)));
    ASSIGN_OR_RETURN(plan.launches.emplace_back(),
                     sim::Tile(ScheduleKernel(std::move(kernel), plan), compilation.soc));
  }
  return absl::OkStatus();
}

}  // namespace opkiln
