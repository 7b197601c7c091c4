#include "kernels/jit/tiling.h"

#include <algorithm>

#include "kernels/ir/printer.h"
#include "kernels/jit/cube_tiling.h"
#include "kernels/soc/soc.h"

namespace opkiln::jit {
namespace {

// A sweep down the columns walks a strip of them. Wide strips read memory in long runs, and
// bounding their elements keeps a tile's turn on a thread short.
constexpr int64_t kStripElements = int64_t{1} << 20;
constexpr int64_t kWidestStrip = 2048;
// A transposition reads from one cache line for each column at a time.
constexpr int64_t kWidestPanel = 128;
// A transposition prefetches along the steps, which only pays if a tile has this many.
constexpr int64_t kLongestPanels = 512;
// A row reduction's group of rows stays in the first cache from pass to pass.
constexpr int64_t kGroupElements = 2048;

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

Launch::Size ChooseTile(const Launch& launch, int64_t capacity) {
  const Launch::Size& whole = launch.whole;
  Launch::Size tile{.steps = launch.swept_steps};
  if (launch.routine.schedule == Schedule::kTranspose) {
    tile.columns = Fit(whole.columns, kWidestPanel);
    tile.steps = Fit(whole.steps, std::max(capacity / tile.columns, kLongestPanels));
  } else {
    const bool sweeps = launch.routine.schedule != Schedule::kMap;
    tile.columns =
        Fit(whole.columns, sweeps ? std::min(kStripElements / tile.steps, kWidestStrip) : capacity);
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

int64_t ScratchLineBytes(const Launch& launch) {
  int64_t elements = RoundUp(RunOf(launch), kMostLanes);
  if (launch.routine.schedule == Schedule::kSort) elements = launch.sort_room;
  if (launch.routine.schedule == Schedule::kRowReduce) {
    elements *= std::clamp<int64_t>(kGroupElements / elements, 1, kMostGroupedRows);
  }
  // The odd cache line keeps the lines from sharing cache sets.
  return elements * 8 + 64;
}

// Float arithmetic keeps several pipes busy. Memory, and work lane by lane, do not.
bool IsPipelined(const Expr& expr) {
  return expr.primitive >= Primitive::kCast && IsFloat(expr.dtype) && !expr.calls_library() &&
         expr.primitive != Primitive::kFmod;
}

int64_t TileCost(const Launch& launch) {
  constexpr double kInstructionsAtOnce = 4;
  double cost = 0;
  for (int id = 0; id < std::ssize(launch.routine.exprs); ++id) {
    const Expr& expr = launch.routine.exprs[id];
    cost += launch.routine.CostOf(id) * SizeOf(expr.dtype) /
            (IsPipelined(expr) ? kInstructionsAtOnce : 1);
  }
  constexpr int64_t kVectorBytes = 64;
  // A short run takes a whole vector, and the loop around it as much again.
  const int64_t run = RunOf(launch);
  const int64_t lanes = launch.tile.elements() / run * (run + kVectorBytes / 4);
  const double vectors = static_cast<double>(lanes) / kVectorBytes;
  constexpr double kAsGoodAsEndless = 1e15;
  return 1 + static_cast<int64_t>(std::min(vectors * cost, kAsGoodAsEndless));
}

}  // namespace

Launch Tile(LoopNest nest, int64_t unified_buffer_bytes) {
  Launch launch{std::move(nest)};
  launch.code_key = opkiln::Print(launch.routine);
  if (launch.cube) {
    SetCubeTile(launch, ChooseCubeTile(launch));
    return launch;
  }
  launch.live_bytes = LiveBytes(launch.routine);
  const int64_t capacity = unified_buffer_bytes / launch.live_bytes;
  launch.tile = ChooseTile(launch, capacity);
  launch.passes = CeilDiv(launch.tile.elements(), capacity);
  launch.scratch_line_bytes = ScratchLineBytes(launch);
  launch.tile_cost = TileCost(launch);
  return launch;
}

}  // namespace opkiln::jit
