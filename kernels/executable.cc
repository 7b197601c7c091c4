#include "kernels/executable.h"

#include <algorithm>

#include "kernels/tensor/status.h"
#include "kernels/tiles.h"

namespace opkiln {
namespace {

using Size = Launch::Size;

Buffer Scratch(const Plan& plan, size_t launch) {
  const int64_t bytes = plan.TileScratchBytes(launch);
  if (plan.HasOwnScratch(launch)) return Buffer::Allocate(bytes);
  thread_local Buffer scratch;
  if (scratch.size() < bytes) scratch = Buffer::Allocate(bytes);
  return {nullptr, scratch.data(), bytes};
}

// Calls `yield` whenever the fuel runs out.
class Yielder : public Preemption {
 public:
  explicit Yielder(absl::FunctionRef<bool()> yield)
      : Preemption{kFullTank, Refuel}, yield_(yield) {}

  bool has_stopped() const { return has_stopped_; }

 private:
  static bool Refuel(Preemption* preemption) {
    auto& self = *static_cast<Yielder*>(preemption);
    self.fuel = kFullTank;
    self.has_stopped_ = !self.yield_();
    return !self.has_stopped_;
  }

  absl::FunctionRef<bool()> yield_;
  bool has_stopped_ = false;
};

// Tiles before a whole multiple of this cover a prefix of every sequential operand. The strips of
// a sweep down the columns do so only together.
int64_t TilesInOrder(const Launch& launch) {
  return launch.whole.steps > 1 ? launch.grid().columns : 1;
}

// The offset in a sequential operand at which this tile starts.
int64_t StartOf(const Launch& launch, const Plan& plan, const Launch::Operand& operand,
                int64_t tile) {
  const int64_t bytes = plan.buffers[*operand.buffer].bytes;
  if (tile == launch.tiles()) return bytes;
  const Size start = launch.BoxOf(launch.grid(), tile).start;
  return start.rows * (bytes / launch.whole.rows) + start.steps * operand.step_stride +
         start.columns * operand.column_stride;
}

}  // namespace

absl::Status Executable::RunTiles(size_t index, absl::Span<const Buffer> buffers, int64_t begin,
                                  int64_t end, absl::FunctionRef<bool()> yield) const {
  const Launch& head = plan->launches[index];
  const size_t last = index + head.followers;
  const Buffer scratch = Scratch(*plan, index);
  const TileMemory memory{*plan, buffers, scratch.data()};
  Fault fault{};
  Yielder yielder(yield);
  RoutineArguments arguments{
      .library = MathLibrary(),
      .fault = &fault,
      .scratch = scratch.data() + (head.followers > 0 ? plan->rows_bytes : 0),
      .preemption = head.is_preemptible ? &yielder : nullptr};
  const Size grid = head.grid();
  for (int64_t tile = begin; tile < end; ++tile) {
    for (size_t i = index; i <= last; ++i) {
      const Launch& launch = plan->launches[i];
      arguments.scalars = launch.scalars.data();
      arguments.scratch_line_bytes = launch.scratch_line_bytes;
      const auto run = launch.cube ? RunCubeTile : RunTile;
      if (!run(launch, code[i]->function(), memory, launch.BoxOf(grid, tile), arguments)) {
        return yielder.has_stopped() ? absl::CancelledError("the call was cancelled")
                                     : plan->Describe(fault);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Executable::Run(absl::Span<const Buffer> buffers) const {
  for (size_t i = 0; i < code.size(); i += 1 + plan->launches[i].followers) {
    RETURN_IF_ERROR(RunTiles(i, buffers, 0, plan->launches[i].tiles()));
  }
  return absl::OkStatus();
}

void AddBuffers(const Plan& plan, std::vector<Buffer>& buffers,
                absl::FunctionRef<Buffer(int64_t)> allocate, absl::Span<const Buffer> prepared) {
  const Buffer arena = plan.arena_bytes > 0 ? allocate(plan.arena_bytes) : Buffer();
  buffers.resize(plan.buffers.size());
  for (size_t i = 0; i < prepared.size(); ++i) buffers[plan.preparations[i].buffer] = prepared[i];
  for (size_t i = plan.inputs; i < plan.buffers.size(); ++i) {
    const auto& [bytes, offset, contents, rows] = plan.buffers[i];
    if (contents) {
      buffers[i] = *contents;
    } else if (!rows && buffers[i].size() == 0) {
      buffers[i] = offset ? arena.Slice(*offset, bytes) : allocate(bytes);
    }
  }
}

int64_t TilesReady(const Launch& launch, const Plan& plan, absl::Span<const int64_t> filled) {
  const int64_t group = TilesInOrder(launch);
  int64_t groups = launch.tiles() / group;
  for (const Launch::Operand& load : launch.operands) {
    // Any other buffer is complete before the launch that reads it.
    if (load.is_store || load.buffer.value_or(plan.inputs) >= plan.inputs) continue;
    if (filled[*load.buffer] == plan.buffers[*load.buffer].bytes) continue;
    // Every segment of a row reads a load that does not move along it.
    const bool is_read_again = launch.tile.steps < launch.whole.steps && load.step_stride == 0;
    if (!load.is_sequential || is_read_again) return 0;
    int64_t low = 0;
    while (low < groups) {
      const int64_t middle = (low + groups + 1) / 2;
      if (StartOf(launch, plan, load, middle * group) <= filled[*load.buffer]) {
        low = middle;
      } else {
        groups = middle - 1;
      }
    }
  }
  return groups * group;
}

int64_t BytesStored(const Launch& launch, const Plan& plan, const Launch::Operand& store,
                    int64_t tiles) {
  if (!store.is_final) return 0;
  if (tiles == launch.tiles()) return plan.buffers[*store.buffer].bytes;
  if (!store.is_sequential) return 0;
  return StartOf(launch, plan, store, tiles - tiles % TilesInOrder(launch));
}

}  // namespace opkiln
