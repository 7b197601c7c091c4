// A kernel whose axes have been sorted into rows, steps and columns.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/ir/buffers.h"
#include "kernels/ir/contraction.h"
#include "kernels/ir/routine.h"
#include "kernels/tensor/shape.h"

namespace opkiln {

// A routine, with the sizes and the strides that it runs over. Each engine makes a launch of it by
// choosing its tile. Tiles are independent, and count columns fastest, then steps, then rows.
struct LoopNest {
  // An Access. Its offset and strides count bytes, or for a position, elements.
  struct Operand {
    std::optional<int> buffer;
    bool is_store = false;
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

  // What a contraction has besides. There is one step, and an operand's `step_stride` goes from one
  // block of columns to the next.
  struct Cube {
    std::shared_ptr<const Contraction> contraction;
    // A batch is this many neighbouring rows, which share their right factor.
    int64_t batch_rows = 1;
  };

  Routine routine;
  std::optional<Cube> cube;
  std::vector<Operand> operands;
  std::vector<uint64_t> scalars;
  // The sizes of the axes that make up the rows. There is at least one.
  Shape row_extents;
  Size whole;
  Size tile;
  // The steps that one tile of a sweep must take together: all of them, or one segment.
  int64_t swept_steps = 1;
  // How many candidates a sort gathers at once.
  int64_t sort_room = 0;
  // The numbers of the nodes whose work it does, in order.
  std::vector<int> nodes;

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

  int64_t HostBytes() const {
    return HeapBytes(operands) + HeapBytes(scalars) + HeapBytes(routine.exprs);
  }
};

}  // namespace opkiln
