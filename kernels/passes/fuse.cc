#include "kernels/fusion/kernel_writer.h"
#include "kernels/passes/passes.h"
#include "kernels/tensor/status.h"

namespace opkiln {

absl::Status Fuse(Compilation& compilation) {
  Plan& plan = compilation.plan();
  plan.inputs = static_cast<int>(compilation.graph.inputs.size());
  plan.buffers.reserve(plan.inputs + plan.outputs.size());
  for (const Graph::Input& input : compilation.graph.inputs) {
    plan.buffers.push_back({.bytes = input.bytes(), .is_resident = input.is_resident});
  }
  // A SoC's cube unit writes its sums to memory, and the vector unit takes them from there.
  const bool has_epilogues = compilation.engine == Engine::kJit;
  const auto checkpoint = [&](int64_t work) { return compilation.Checkpoint(work); };
  const Program program = std::move(compilation.program);
  ASSIGN_OR_RETURN(const std::vector<Group> groups, Partition(program, has_epilogues, checkpoint));
  compilation.kernels.reserve(groups.size());
  KernelWriter writer(program, compilation.kernels, plan, /*joins_pieces=*/has_epilogues);
  for (const Group& group : groups) {
    RETURN_IF_ERROR(checkpoint(1));
    RETURN_IF_ERROR(writer.Write(group));
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    plan.outputs[i].buffer = writer.BufferOf(program.outputs[i]);
  }
  return absl::OkStatus();
}

}  // namespace opkiln
