// Calls a launch's machine code over one tile.
#pragma once

#include <cstddef>

#include "absl/types/span.h"
#include "kernels/ir/plan.h"

namespace opkiln {

struct TileMemory {
  const Plan& plan;
  absl::Span<const Buffer> buffers;
  // Room for the plan's `rows_bytes`.
  std::byte* rows;
};

// Where the box would start in row 0.
intptr_t StartOfBox(const Launch& launch, const Launch::Operand& operand, const TileMemory& memory,
                    const Launch::Box& box);

// `arguments` has all but the operands and the sizes. Gives false as the code does.
bool RunTile(const Launch& launch, RoutineFunction function, const TileMemory& memory,
             const Launch::Box& box, RoutineArguments arguments);
// The same for a contraction, in cube_tile.cc.
bool RunCubeTile(const Launch& launch, RoutineFunction function, const TileMemory& memory,
                 const Launch::Box& box, RoutineArguments arguments);

}  // namespace opkiln
