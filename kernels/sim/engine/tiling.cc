#include "kernels/sim/engine/tiling.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/sim/engine/cube_tiling.h"
#include "kernels/sim/engine/writer.h"

namespace opkiln::sim {
namespace {

// Tiles grow by whole float32 repeats.
constexpr int64_t kGrain = kRepeatBytes / 4;
// A smaller tile would spend more time on the latency of its copies than another core saves.
constexpr int64_t kSmallTile = 2048;
constexpr int64_t kWidestPanel = 128;

class Tiler {
 public:
  Tiler(const Soc& soc, LoopNest& nest)
      : soc_(soc),
        nest_(nest),
        whole_(nest.whole),
        tile_(nest.tile),
        schedule_(nest.routine.schedule),
        steps_(nest.swept_steps),
        share_(std::max(CeilDiv(whole_.elements(), 2 * soc.vector_cores), kSmallTile)) {}

  // Tries the steps at once before chunks of them, and double buffering before single.
  absl::StatusOr<Script> Choose() && {
    for (int buffers : {2, 1}) {
      for (bool in_chunks : {false, true}) {
        if (Try(buffers, in_chunks)) return std::move(script_);
      }
    }
    return absl::ResourceExhaustedError(
        absl::StrCat("even the smallest tile of a kernel needs ", FootprintBytes(nest_, script_),
                     " bytes of unified buffer; ", soc_.name, " has ", soc_.unified_buffer_bytes));
  }

 private:
  bool Try(int buffers, bool in_chunks) {
    in_chunks_ = in_chunks;
    const bool sweeps = schedule_ != Schedule::kMap && schedule_ != Schedule::kTranspose;
    if (in_chunks_ && (!sweeps || steps_ <= LeastChunk())) return false;
    tile_ = {in_chunks_ ? 1 : whole_.rows, steps_, whole_.columns};
    Write(buffers);
    tile_ = {1, sweeps ? steps_ : std::min(steps_, kPanelSteps), std::min(whole_.columns, kGrain)};
    if (!Fits()) return false;
    if (in_chunks_) {
      Grow(tile_.columns, std::min(whole_.columns, 4 * kGrain), kGrain);
      while (chunk_ * 2 < steps_ && Fits(chunk_ * 2)) chunk_ *= 2;
    } else {
      GrowWhole(sweeps);
    }
    Write(buffers);
    script_.chunk = in_chunks_ ? chunk_ : tile_.steps;
    script_.cores = static_cast<int>(std::min<int64_t>(nest_.tiles(), soc_.vector_cores));
    return true;
  }

  void GrowWhole(bool sweeps) {
    const bool turns = schedule_ == Schedule::kTranspose;
    Grow(tile_.columns, turns ? std::min(whole_.columns, kWidestPanel) : whole_.columns, kGrain);
    if (!sweeps) Grow(tile_.steps, whole_.steps, kPanelSteps);
    if (tile_.steps == whole_.steps && tile_.columns == whole_.columns) {
      Grow(tile_.rows, whole_.rows, 1);
    }
  }

  // To the most that fits and is within a core's share, then back so that cores get even work.
  void Grow(int64_t& size, int64_t extent, int64_t grain) {
    const int64_t wanted = std::max(CeilDiv(share_, tile_.elements() / size), size);
    int64_t low = CeilDiv(size, grain);
    int64_t high = CeilDiv(std::min(wanted, extent), grain);
    while (low < high) {
      const int64_t middle = (low + high + 1) / 2;
      size = std::min(middle * grain, extent);
      if (Fits()) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    int64_t pieces = CeilDiv(extent, low * grain);
    if (pieces > soc_.vector_cores) pieces = RoundUp(pieces, soc_.vector_cores);
    size = std::min(RoundUp(CeilDiv(extent, pieces), grain), extent);
  }

  // A chunk is a power of two of whole blocks, so that a sum keeps its one order.
  int64_t LeastChunk() const {
    return VectorsRunAlongSteps(schedule_) ? kRowOrder.block : kColumnOrder.block;
  }

  bool Fits(int64_t chunk = 0) {
    script_.chunk = in_chunks_ ? std::max(chunk, chunk_) : tile_.steps;
    return FootprintBytes(nest_, script_) <= soc_.unified_buffer_bytes;
  }

  void Write(int buffers) {
    script_ = WriteScript(nest_, soc_.vector_unit, in_chunks_);
    script_.buffers_per_queue = buffers;
  }

  const Soc& soc_;
  LoopNest& nest_;
  const LoopNest::Size& whole_;
  LoopNest::Size& tile_;
  const Schedule schedule_;
  // The steps of one tile of a sweep.
  const int64_t steps_;
  const int64_t share_;
  bool in_chunks_ = false;
  int64_t chunk_ = LeastChunk();
  Script script_;
};

}  // namespace

absl::StatusOr<Launch> Tile(LoopNest nest, const Soc& soc) {
  absl::StatusOr<Script> script = nest.cube ? TileForCube(soc, nest) : Tiler(soc, nest).Choose();
  if (!script.ok()) return script.status();
  return Launch{std::move(nest), *std::move(script)};
}

}  // namespace opkiln::sim
