#include <algorithm>
#include <map>

#include "kernels/ir/arena.h"
#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

size_t ChainedTo(const jit::Launch& launch) { return launch.chained; }
size_t ChainedTo(const sim::Launch& /*launch*/) { return 0; }

template <typename Launch>
void PlaceIntermediates(const std::vector<Launch>& launches, BufferAssignment& memory) {
  std::vector<size_t> last_use(memory.buffers.size());
  // The launches of a chain run side by side, so all that they use lives until the chain's end.
  for (size_t i = 0, last = 0; i < launches.size(); ++i) {
    last = std::max(last, i + ChainedTo(launches[i]));
    for (const LoopNest::Operand& operand : launches[i].operands) {
      if (operand.buffer) last_use[*operand.buffer] = last;
    }
  }
  std::vector<bool> outlives_run(memory.buffers.size());
  for (const auto& output : memory.outputs) outlives_run[output.buffer] = true;
  for (const auto& preparation : memory.preparations) outlives_run[preparation.buffer] = true;
  Arena arena;
  // The intermediates that are live, by their last use.
  std::multimap<size_t, const BufferAssignment::Storage*> live;
  for (size_t i = 0; i < launches.size(); ++i) {
    for (const LoopNest::Operand& operand : launches[i].operands) {
      if (!operand.is_store) continue;
      BufferAssignment::Storage& buffer = memory.buffers[*operand.buffer];
      if (outlives_run[*operand.buffer] || buffer.arena_offset || buffer.rows) continue;
      buffer.arena_offset = arena.Take(buffer.bytes);
      memory.arena_bytes = std::max(memory.arena_bytes, *buffer.arena_offset + buffer.bytes);
      live.emplace(last_use[*operand.buffer], &buffer);
    }
    for (auto dead = live.begin(); dead != live.end() && dead->first == i;
         dead = live.erase(dead)) {
      arena.Free(*dead->second->arena_offset, dead->second->bytes);
    }
  }
}

}  // namespace

absl::Status Allocate(Compilation& compilation) {
  if (compilation.engine == Engine::kJit) {
    PlaceIntermediates(compilation.jit.launches, compilation.jit);
  } else {
    PlaceIntermediates(compilation.sim.launches, compilation.sim);
  }
  return absl::OkStatus();
}

}  // namespace opkiln
