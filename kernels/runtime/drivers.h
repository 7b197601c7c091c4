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
};

// The address at which the operand's part of the box would start in row 0.
intptr_t StartOfBox(const LoopNest& nest, const LoopNest::Operand& operand,
                    const TileMemory& memory, const LoopNest::Box& box);

// `arguments` has all but the operands and the sizes. These give false when the code does.
bool RunVectorTile(const jit::Launch& launch, RoutineFunction function, const TileMemory& memory,
                   const LoopNest::Box& box, RoutineArguments arguments);
bool RunCubeTile(const jit::Launch& launch, RoutineFunction function, const TileMemory& memory,
                 const LoopNest::Box& box, RoutineArguments arguments);

}  // namespace opkiln
