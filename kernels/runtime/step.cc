#include "kernels/runtime/step.h"

#include <algorithm>

namespace opkiln {

KernelSummary::KernelSummary(const LoopNest& first, const Plan& plan) {
  for (int node : first.nodes) {
    nodes.push_back(node == kInsertedCast ? "Cast (inserted)" : plan.nodes[node]);
  }
  Add(first);
}

void KernelSummary::Add(const LoopNest& nest) {
  routines.push_back(&nest.routine);
  for (const LoopNest::Operand& operand : nest.operands) {
    std::vector<int>& buffers = operand.is_store ? writes : reads;
    if (operand.buffer && std::ranges::count(buffers, *operand.buffer) == 0) {
      buffers.push_back(*operand.buffer);
    }
  }
}

}  // namespace opkiln
