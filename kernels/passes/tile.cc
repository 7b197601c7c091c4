#include <algorithm>
#include <bit>
#include <ranges>

#include "kernels/passes/cube_tiles.h"
#include "kernels/passes/passes.h"
#include "kernels/passes/schedule.h"
#include "kernels/sim/engine/tiling.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// A sweep down the columns walks a strip of them. Wide strips read memory in long runs, and
// bounding their elements keeps a tile's turn on a thread short.
constexpr int64_t kStripElements = int64_t{1} << 20;
constexpr int64_t kWidestStrip = 2048;
// A transposition reads from one cache line for each column at a time.
constexpr int64_t kWidestPanel = 128;
// It fetches ahead along the steps, which only pays if it goes on for so many.
constexpr int64_t kLongestPanels = 512;

// Loads and stores are queued, so they count twice. Everything else lives in registers.
int64_t LiveBytes(const Routine& routine) {
  int64_t bytes = 0;
  for (const Expr& expr : routine.exprs) {
    if (expr.reads() || expr.writes()) bytes += 2 * SizeOf(expr.dtype);
  }
  for (int id : routine.saved) bytes += SizeOf(routine.exprs[id].dtype);
  return bytes;
}

// The whole extent if it is within `limit`, and otherwise whole float32 repeats.
int64_t Fit(int64_t extent, int64_t limit) {
  constexpr int64_t kGrain = kRepeatBytes / 4;
  return extent <= limit ? extent : std::min(extent, std::max(limit / kGrain * kGrain, kGrain));
}

Launch::Size ChooseTile(const Launch& launch, const Loop& loop, int64_t capacity) {
  const Launch::Size& whole = launch.whole;
  Launch::Size tile{.steps = loop.segment != 0 ? loop.segment : whole.steps};
  if (launch.routine.schedule == Schedule::kTranspose) {
    tile.columns = Fit(whole.columns, kWidestPanel);
    tile.steps = Fit(whole.steps, std::max(capacity / tile.columns, kLongestPanels));
  } else {
    tile.columns = Fit(whole.columns,
                       loop.sweep ? std::min(kStripElements / tile.steps, kWidestStrip) : capacity);
  }
  if (tile.steps == whole.steps && tile.columns == whole.columns) {
    tile.rows = std::clamp<int64_t>(capacity / tile.elements(), 1, whole.rows);
  }
  return tile;
}

// The elements along which a tile's vectors run.
int64_t RunOf(const Launch& launch) {
  return VectorsRunAlongSteps(launch.routine.schedule) ? launch.tile.steps : launch.tile.columns;
}

int64_t ScratchLineBytes(const Launch& launch, const Loop& loop) {
  int64_t elements = RoundUp(RunOf(launch), kMostLanes);
  if (launch.routine.schedule == Schedule::kSort) {
    const auto room = std::max(std::min(2 * loop.kept, launch.whole.steps), kLeastSortRoom);
    elements = static_cast<int64_t>(std::bit_ceil<uint64_t>(room));
  }
  // The odd cache line keeps the lines from sharing cache sets.
  return elements * 8 + 64;
}

int64_t TileCost(const Launch& launch) {
  int64_t cost = 0;
  for (int id = 0; id < std::ssize(launch.routine.exprs); ++id) {
    cost += launch.routine.CostOf(id) * SizeOf(launch.routine.exprs[id].dtype);
  }
  constexpr int64_t kVectorBytes = 64;
  // A short run takes a whole vector, and the loop around it as much again.
  const int64_t run = RunOf(launch);
  const int64_t lanes = launch.tile.elements() / run * (run + kVectorBytes / 4);
  const double vectors = static_cast<double>(lanes) / kVectorBytes;
  constexpr double kAsGoodAsEndless = 1e15;
  return 1 + static_cast<int64_t>(std::min(vectors * static_cast<double>(cost), kAsGoodAsEndless));
}

void MarkFinalStores(Plan& plan) {
  std::vector<bool> is_written_later(plan.buffers.size());
  for (Launch& launch : std::views::reverse(plan.launches)) {
    for (Launch::Operand& operand : launch.operands) {
      if (!operand.is_store) continue;
      operand.is_final = !is_written_later[*operand.buffer];
      is_written_later[*operand.buffer] = true;
    }
  }
}

}  // namespace

absl::Status Tile(Compilation& compilation) {
  Plan& plan = compilation.plan;
  for (const Kernel& kernel : compilation.kernels) {
    Launch& launch = plan.launches.emplace_back(ScheduleKernel(kernel, plan));
    if (launch.cube) {
      SetCubeTile(launch, ChooseCubeTile(launch));
      continue;
    }
    launch.live_bytes = LiveBytes(launch.routine);
    const int64_t capacity = compilation.soc.unified_buffer_bytes / launch.live_bytes;
    launch.tile = ChooseTile(launch, kernel.loop, capacity);
    launch.passes = CeilDiv(launch.tile.elements(), capacity);
    launch.scratch_line_bytes = ScratchLineBytes(launch, kernel.loop);
    launch.tile_cost = TileCost(launch);
  }
  MarkFinalStores(plan);
  return absl::OkStatus();
}

absl::Status TileForCores(Compilation& compilation) {
  Plan& plan = compilation.plan;
  plan.simulated_soc = &compilation.soc;
  for (const Kernel& kernel : compilation.kernels) {
    Launch& launch = plan.launches.emplace_back(ScheduleKernel(kernel, plan));
    RETURN_IF_ERROR(sim::TileForSoc(compilation.soc, kernel.loop.segment, launch));
    // A sort's candidates are in device memory.
    if (launch.routine.schedule == Schedule::kSort) {
      launch.scratch_line_bytes = ScratchLineBytes(launch, kernel.loop);
    }
  }
  return absl::OkStatus();
}

}  // namespace opkiln
