#include <algorithm>
#include <map>

#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

constexpr int64_t kAlignment = 64;

// The live intermediates, by their offset in the arena.
using Occupied = std::map<int64_t, int>;

int64_t FirstFit(const Occupied& occupied, const Plan& plan, int64_t bytes) {
  int64_t offset = 0;
  for (const auto& [start, buffer] : occupied) {
    if (offset + bytes <= start) break;
    offset = RoundUp(start + plan.buffers[buffer].bytes, kAlignment);
  }
  return offset;
}

}  // namespace

absl::Status Allocate(Compilation& compilation) {
  Plan& plan = compilation.plan;
  std::vector<size_t> last_use(plan.buffers.size());
  // A launch and its followers run side by side.
  for (size_t i = 0, last = 0; i < plan.launches.size(); ++i) {
    last = std::max(last, i + plan.launches[i].followers);
    for (const Launch::Operand& operand : plan.launches[i].operands) {
      if (operand.buffer) last_use[*operand.buffer] = last;
    }
  }
  std::vector<bool> outlives_run(plan.buffers.size());
  for (const Plan::Output& output : plan.outputs) outlives_run[output.buffer] = true;
  for (const Plan::Preparation& kept : plan.preparations) outlives_run[kept.buffer] = true;
  Occupied occupied;
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    for (const Launch::Operand& operand : plan.launches[i].operands) {
      if (!operand.is_store) continue;
      Plan::Storage& buffer = plan.buffers[*operand.buffer];
      if (outlives_run[*operand.buffer] || buffer.arena_offset || buffer.rows) continue;
      buffer.arena_offset = FirstFit(occupied, plan, buffer.bytes);
      occupied[*buffer.arena_offset] = *operand.buffer;
      plan.arena_bytes = std::max(plan.arena_bytes, *buffer.arena_offset + buffer.bytes);
    }
    std::erase_if(occupied, [&](const auto& entry) { return last_use[entry.second] == i; });
  }
  return absl::OkStatus();
}

}  // namespace opkiln
