#include "kernels/runtime/streaming.h"

#include <unistd.h>

#include <algorithm>

#include "kernels/tensor/byte_size.h"

namespace opkiln {
namespace {

constexpr int64_t kCacheLine = 64;

// What one call can expect to keep in the last cache. A very large one is shared by many cores.
int64_t CacheBytes() {
  constexpr int64_t kMost = 32 * kMiB;
  static const int64_t bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
  return bytes > 0 ? std::min(bytes, kMost) : kMost;
}

// About the bytes that an access covers in the whole launch.
int64_t BytesOf(const Expr& access, const jit::Launch& launch, const BufferAssignment& memory) {
  return std::min(memory.buffers[*launch.operands[access.slot].buffer].bytes,
                  launch.whole.elements() * SizeOf(access.dtype));
}

// Only whole lines can bypass the caches, and a short run that starts anywhere has few.
bool FillsLines(const Expr& store, const jit::Launch& launch, const Buffer& buffer) {
  const jit::Launch::Operand& operand = launch.operands[store.slot];
  const bool along_steps = VectorsRunAlongSteps(launch.routine.schedule);
  const int64_t run =
      (along_steps ? launch.whole.steps : launch.whole.columns) * SizeOf(store.dtype);
  if (run >= kAlignedRunBytes || launch.routine.schedule == Schedule::kTranspose) return true;
  int64_t starts = run | (reinterpret_cast<intptr_t>(buffer.data()) + operand.offset);
  if (launch.whole.rows > 1) starts |= operand.row_strides.back();
  return starts % kCacheLine == 0;
}

}  // namespace

uint64_t StreamedStores(const jit::Launch& launch, const BufferAssignment& memory,
                        const Step::Context& context) {
  constexpr int64_t kFewElements = int64_t{1} << 18;
  if (launch.cube || launch.whole.elements() < kFewElements) return 0;
  int64_t moved = 0;
  for (const Expr& expr : launch.routine.exprs) {
    if (expr.reads() || expr.writes()) moved += BytesOf(expr, launch, memory);
  }
  uint64_t streamed = 0;
  for (const Expr& expr : launch.routine.exprs) {
    if (expr.primitive != Primitive::kStore || expr.slot >= kStreamableOperands) continue;
    const int number = *launch.operands[expr.slot].buffer;
    if (memory.buffers[number].rows) continue;
    // The next kernel reads an intermediate at once, while a result may wait.
    const bool is_large = memory.buffers[number].arena_offset
                              ? BytesOf(expr, launch, memory) >= CacheBytes()
                              : !context.caches_outputs && moved >= CacheBytes() / 3;
    const Buffer& buffer = context.buffers[number];
    // A result that overwrites its input finds its lines in the cache.
    const auto is_overwritten = [&](const jit::Launch::Operand& load) {
      return !load.is_store && load.buffer && context.buffers[*load.buffer].data() == buffer.data();
    };
    if (is_large && FillsLines(expr, launch, buffer) &&
        std::ranges::none_of(launch.operands, is_overwritten)) {
      streamed |= uint64_t{1} << expr.slot;
    }
  }
  return streamed;
}

// Only x86's code has such stores.
void FenceStreamedStores() {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

}  // namespace opkiln
