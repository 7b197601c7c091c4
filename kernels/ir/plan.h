// The compiler's result: launches over buffers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/ir/contraction.h"
#include "kernels/ir/routine.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"

namespace opkiln {

struct Soc;
namespace sim {
struct Script;
}

// A kernel, scheduled and cut into tiles. Tiles are independent, and count columns fastest, then
// steps, then rows.
struct Launch {
  // An Access. Its offset and strides count bytes, or for a position, elements.
  struct Operand {
    std::optional<int> buffer;
    bool is_store = false;
    // For a store: no later launch writes its buffer.
    bool is_final = false;
    // Whether its bytes follow in the order of the tiles, so that they can stream.
    bool is_sequential = false;
    int64_t offset = 0;
    Shape row_strides;
    int64_t step_stride = 0;
    int64_t column_stride = 0;
    int64_t segment_stride = 0;
  };

  struct Size {
    int64_t rows = 1;
    int64_t steps = 1;
    int64_t columns = 1;

    int64_t elements() const { return rows * steps * columns; }
  };

  // Where a tile starts, and how far it reaches.
  struct Box {
    Size start;
    Size size;
  };

  // Rows that have the same terms inside the left factor: a box of each image's places.
  struct Region {
    Shape start;
    Shape extents;
    int64_t rows = 0;
    // Those terms in order, and the run at which each share of them starts, and the last ends.
    std::vector<TermRun> runs;
    Shape shares;
  };

  // What a contraction has besides. There is one step, and an operand's `step_stride` goes from one
  // block of columns to the next.
  struct Cube {
    std::shared_ptr<const Contraction> contraction;
    // So many neighbouring rows share their right factor.
    int64_t rows_alike = 1;
    // The rest is for the jit engine. One call of the code takes a share of so many bytes of terms.
    int64_t share_bytes = 0;
    // Tiles count a batch's rows region by region. Without margins there is one, of no axes.
    Shape places;
    std::vector<Region> regions;
    // Where scratch memory has the sums, after the rows' addresses, and then any copy of the rows.
    int64_t sums_offset = 0;
    int64_t left_offset = 0;
    int64_t left_stride = 0;
    // At worst, what one row adds to a call of the code, in the units of `tile_cost`.
    int64_t row_cost = 0;
  };

  Routine routine;
  std::optional<Cube> cube;
  // Set for the sim engine, which runs this and no machine code.
  std::shared_ptr<const sim::Script> script;
  // Equal for two routines exactly when their code is.
  std::string code_key;
  std::vector<Operand> operands;
  std::vector<uint64_t> scalars;
  // The axes that make up the rows; at least one.
  Shape row_extents;
  Size whole;
  Size tile;
  // The size of each of the routine's lines of scratch memory.
  int64_t scratch_line_bytes = 0;
  // What one element takes of the unified buffer, with both halves of the pipeline.
  int64_t live_bytes = 0;
  // How often a tile refills the unified buffer: more than once if its rows are too long to fit.
  int64_t passes = 1;
  // Roughly the vector instructions of one tile.
  int64_t tile_cost = 0;
  // The nodes whose work it does, in order.
  std::vector<int> nodes;
  // So many next launches have the same tiles, and each of those runs right after this one's. The
  // cost and the nodes here include theirs.
  int followers = 0;
  // The preparation that is its only purpose, if any.
  std::optional<int> prepares;
  // Whether its tiles are long, and so have checkpoints.
  bool is_preemptible = false;

  Size grid() const {
    return {CeilDiv(whole.rows, tile.rows), CeilDiv(whole.steps, tile.steps),
            CeilDiv(whole.columns, tile.columns)};
  }
  int64_t tiles() const { return grid().elements(); }
  Box BoxOf(const Size& grid, int64_t index) const {
    const Size start{index / grid.columns / grid.steps * tile.rows,
                     index / grid.columns % grid.steps * tile.steps,
                     index % grid.columns * tile.columns};
    return {start,
            {std::min(tile.rows, whole.rows - start.rows),
             std::min(tile.steps, whole.steps - start.steps),
             std::min(tile.columns, whole.columns - start.columns)}};
  }
  int64_t scratch_bytes() const { return scratch_line_bytes * routine.ScratchLines(); }
};

// Each thread keeps up to this much scratch memory. A tile that needs more, or that may be set
// aside at a checkpoint, has scratch memory of its own, which counts as the device's.
inline constexpr int64_t kThreadScratchBytes = int64_t{16} << 20;

struct Plan {
  // Where a tile keeps its own rows of a buffer that never exists whole.
  struct Rows {
    int64_t offset = 0;
    int64_t row_bytes = 0;
  };

  struct Storage {
    int64_t bytes = 0;
    // Set for an intermediate. Inputs and outputs have memory of their own.
    std::optional<int64_t> arena_offset;
    // Set for a constant, which is never an output.
    std::optional<Buffer> contents;
    // Set for what passes from a launch to its followers alone.
    std::optional<Rows> rows;
  };

  // A buffer that follows from resident inputs alone, such as packed weights. A run that is given
  // it skips the launches that make it.
  struct Preparation {
    int buffer = 0;
    std::vector<int> inputs;
    // Of the same inputs, equal keys give equal bytes, whatever the plan.
    std::string key;
  };

  struct Output {
    TensorDesc desc;
    // An input's buffer, where the output only renames it.
    int buffer = 0;
  };

  // The graph's inputs come first, in order.
  std::vector<Storage> buffers;
  int inputs = 0;
  std::vector<Output> outputs;
  int64_t arena_bytes = 0;
  // What a tile needs for its rows of buffers.
  int64_t rows_bytes = 0;
  std::vector<Launch> launches;
  std::vector<Preparation> preparations;
  // Set if it is for the sim engine.
  const Soc* simulated_soc = nullptr;
  // How a Fault names each node.
  std::vector<std::string> nodes;

  absl::Status Describe(const Fault& fault) const;

  // How often a run fills a unified buffer.
  int64_t tiles() const {
    int64_t count = 0;
    for (const Launch& launch : launches) count += launch.tiles() * launch.passes;
    return count;
  }

  // What a tile of this launch and its followers needs, their rows included.
  int64_t TileScratchBytes(size_t launch) const;
  bool HasOwnScratch(size_t launch) const;

  // The device memory of a run on so many threads, inputs included.
  int64_t memory_bytes(int threads = 1) const;
};

}  // namespace opkiln
