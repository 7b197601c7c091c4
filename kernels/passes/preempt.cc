#include <algorithm>
#include <cstdlib>

#include "kernels/ir/printer.h"
#include "kernels/passes/passes.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln {
namespace {

// Costs are in the units of jit::Launch::tile_cost, which are about a nanosecond.
constexpr double kLongestTile = 3e6;
// The C library takes one bit of a float64 quotient at a time, and there can be 2,000 of them.
constexpr double kLongestFmod = 4000;
// An element that jumps about in a large buffer misses the caches.
constexpr int64_t kCachedBytes = 4 * kMiB;
constexpr double kCacheMiss = 20;
// The first store to a huge page waits while the system clears it.
constexpr double kHugePage = 2 * kMiB;
constexpr double kPageFault = 100'000;

double HugePagesOf(const jit::Launch::Operand& store, const jit::Launch::Size& tile) {
  const auto along = [](int64_t count, int64_t stride) {
    return static_cast<double>(count) *
           std::min(static_cast<double>(std::abs(stride)) / kHugePage, 1.0);
  };
  return along(tile.rows - 1, store.row_strides.back()) + along(tile.steps - 1, store.step_stride) +
         along(tile.columns - 1, store.column_stride);
}

// What a tile can take beyond its usual cost, on the worst data and in fresh memory.
double WorstExtraCost(const jit::Launch& launch, const jit::Plan& plan) {
  const auto elements = static_cast<double>(launch.tile.elements());
  double cost = 0;
  for (const Expr& expr : launch.routine.exprs) {
    if (expr.primitive == Primitive::kFmod && expr.calls_library()) cost += elements * kLongestFmod;
    if (!expr.reads() && !expr.writes()) continue;
    const jit::Launch::Operand& operand = launch.operands[expr.slot];
    const bool jumps = expr.primitive == Primitive::kGather ||
                       expr.primitive == Primitive::kScatter ||
                       launch.routine.walks[expr.slot].pace == Routine::Pace::kStrided;
    if (jumps && plan.buffers[*operand.buffer].bytes > kCachedBytes) cost += elements * kCacheMiss;
    if (expr.writes() && !launch.cube) cost += HugePagesOf(operand, launch.tile) * kPageFault;
  }
  return cost;
}

void AddCheckpoints(jit::Launch& launch) {
  launch.is_preemptible = true;
  // The cube's driver has checkpoints between its calls, where no sums are in registers.
  if (launch.cube) return;
  launch.routine.has_checkpoints = true;
  launch.code_key = opkiln::Print(launch.routine);
}

}  // namespace

absl::Status Preempt(Compilation& compilation) {
  jit::Plan& plan = compilation.jit;
  for (size_t head = 0; head < plan.launches.size(); head += 1 + plan.launches[head].chained) {
    const auto chain = absl::MakeSpan(plan.launches).subspan(head, 1 + plan.launches[head].chained);
    auto cost = static_cast<double>(chain.front().tile_cost);
    for (const jit::Launch& launch : chain) cost += WorstExtraCost(launch, plan);
    if (cost > kLongestTile) std::ranges::for_each(chain, AddCheckpoints);
  }
  return absl::OkStatus();
}

}  // namespace opkiln
