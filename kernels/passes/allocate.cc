#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

constexpr int64_t kAlignment = 64;

// A best-fit allocator of offsets, whose end moves up when no gap is large enough.
class Arena {
 public:
  int64_t Take(int64_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) return std::exchange(end_, end_ + bytes);
    const auto [size, offset] = *best;
    EraseGap(by_offset_.find(offset));
    if (size > bytes) AddGap(offset + bytes, size - bytes);
    return offset;
  }

  void Free(int64_t offset, int64_t bytes) {
    if (const auto next = by_offset_.find(offset + bytes); next != by_offset_.end()) {
      bytes += EraseGap(next);
    }
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      if (const auto last = std::prev(next); last->first + last->second == offset) {
        offset = last->first;
        bytes += EraseGap(last);
      }
    }
    if (offset + bytes == end_) {
      end_ = offset;
    } else {
      AddGap(offset, bytes);
    }
  }

 private:
  using Gaps = std::map<int64_t, int64_t>;

  void AddGap(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  // Gives the gap's size.
  int64_t EraseGap(Gaps::iterator gap) {
    const auto [offset, bytes] = *gap;
    by_offset_.erase(gap);
    by_size_.erase({bytes, offset});
    return bytes;
  }

  Gaps by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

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
      buffer.arena_offset = arena.Take(RoundUp(buffer.bytes, kAlignment));
      memory.arena_bytes = std::max(memory.arena_bytes, *buffer.arena_offset + buffer.bytes);
      live.emplace(last_use[*operand.buffer], &buffer);
    }
    for (auto dead = live.begin(); dead != live.end() && dead->first == i;
         dead = live.erase(dead)) {
      arena.Free(*dead->second->arena_offset, RoundUp(dead->second->bytes, kAlignment));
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
