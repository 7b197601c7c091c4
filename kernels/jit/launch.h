// The jit engine's plan: loop nests that are cut into tiles for the host.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "kernels/ir/loop_nest.h"
#include "kernels/ir/plan.h"

namespace opkiln::jit {

// The rows of a contraction that read the same terms of the left factor. In a convolution they are
// a box of each image's places, whose windows have the same taps inside the image.
struct Region {
  Shape start;
  Shape extents;
  int64_t rows = 0;
  // The terms that they read, in order.
  std::vector<TermRun> runs;
  // The index in `runs` at which each share of the terms starts, and then the end of the last.
  Shape shares;
};

// How one tile of a contraction is blocked for the host's caches.
struct Blocking {
  // One call of the machine code takes a share of the terms, of this many bytes.
  int64_t share_bytes = 0;
  // Tiles count a batch's rows region by region. Without margins there is one region, of no axes.
  Shape places;
  std::vector<Region> regions;
  // Scratch memory holds the rows' addresses, then the sums, and then any copy of the rows.
  int64_t sums_offset = 0;
  int64_t left_offset = 0;
  int64_t left_stride = 0;
  // A staged panel comes last.
  int64_t staged_offset = 0;
  // The most that one row adds to a call of the code, in the units of `tile_cost`.
  int64_t row_cost = 0;
};

struct Launch : LoopNest {
  // Only a contraction has any.
  Blocking blocking;
  // Equal for two routines exactly when their machine code is.
  std::string code_key;
  // The size of each of the routine's lines of scratch memory.
  int64_t scratch_line_bytes = 0;
  // What one element takes of the SoC's unified buffer, with both halves of the pipeline.
  int64_t live_bytes = 0;
  // How often a tile refills the unified buffer: more than once if its rows are too long to fit.
  int64_t passes = 1;
  // Roughly the vector instructions of one tile, which take about a nanosecond each.
  int64_t tile_cost = 0;
  // How many of the next launches form a chain with this one. They have the same tiles, and each
  // tile runs through the whole chain at once. The cost and the nodes here include theirs.
  int chained = 0;
  // Whether each tile of its chain leaves out the keys past its rows' Extra::kReach.
  bool stops_at_reach = false;
  // The number of the preparation that is its only purpose, if there is one.
  std::optional<int> prepares;
  // Whether its tiles are long, and so have checkpoints.
  bool is_preemptible = false;

  int64_t scratch_bytes() const { return scratch_line_bytes * routine.ScratchLines(); }
};

struct Plan : opkiln::Plan {
  std::vector<Launch> launches;
  // The scratch memory in which a tile of a chain keeps its rows of buffers.
  int64_t rows_bytes = 0;

  // The launch with this index, and those that are chained to it.
  absl::Span<const Launch> ChainAt(size_t index) const {
    return absl::MakeSpan(launches).subspan(index, 1 + launches[index].chained);
  }
};

std::string Print(const Launch& launch);

}  // namespace opkiln::jit
