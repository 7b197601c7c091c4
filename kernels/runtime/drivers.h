// Calls a launch's machine code over one tile. The code walks rows, steps and columns, and a driver
// walks any further axes.
#pragma once

#include <cstddef>

#include "absl/types/span.h"
#include "kernels/jit/launch.h"

namespace opkiln {

struct TileMemory {
  const BufferAssignment& assignment;
  absl::Span<const Buffer> buffers;
  // Room for the plan's `rows_bytes`.
  std::byte* rows;
  // For a contraction whose rows are of several calls: each row's address of each operand.
  const intptr_t* row_table = nullptr;
};

// The address at which the operand's part of the box would start in row 0.
intptr_t StartOfBox(const LoopNest& nest, const LoopNest::Operand& operand,
                    const TileMemory& memory, const LoopNest::Box& box);

// `arguments` has all but the operands and the sizes. These give false when the code does.
bool RunVectorTile(const jit::Launch& launch, RoutineFunction function, const TileMemory& memory,
                   const LoopNest::Box& box, RoutineArguments arguments);
// It leaves out any terms from `most_terms` on, which needs them to be neighbours.
bool RunCubeTile(const jit::Launch& launch, RoutineFunction function, const TileMemory& memory,
                 const LoopNest::Box& box, RoutineArguments arguments,
                 int64_t most_terms = INT64_MAX);

// The address of an operand in this row of a launch, if it is `start` in row 0.
intptr_t AddressInRow(const LoopNest& nest, const LoopNest::Operand& operand, intptr_t start,
                      int64_t row);

// At least so many bytes, which are the calling thread's until it asks again.
std::byte* ThreadScratch(int64_t bytes);

}  // namespace opkiln
