#include "kernels/runtime/drivers.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"

namespace opkiln {
namespace {

using Box = LoopNest::Box;
using Operands = absl::InlinedVector<RoutineOperand, 8>;

// Calls `visit` with the operands and the length of each run of the box's rows along the innermost
// row axis, while it gives true.
template <typename Visit>
bool ForEachRun(const LoopNest& nest, const TileMemory& memory, const Box& box, Operands& operands,
                Visit visit) {
  const Shape& extents = nest.row_extents;
  Shape index(extents.size());
  int64_t rest = box.start.rows;
  for (size_t axis = extents.size(); axis-- > 0; rest /= extents[axis]) {
    index[axis] = rest % extents[axis];
  }
  for (const LoopNest::Operand& operand : nest.operands) {
    intptr_t address = StartOfBox(nest, operand, memory, box);
    for (size_t axis = 0; axis < index.size(); ++axis) {
      address += index[axis] * operand.row_strides[axis];
    }
    operands.push_back(
        {address, operand.row_strides.back(), operand.step_stride, operand.column_stride});
  }
  const auto move = [&](size_t axis, int64_t steps) {
    index[axis] += steps;
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i].address += steps * nest.operands[i].row_strides[axis];
    }
  };
  for (int64_t left = box.size.rows;;) {
    const int64_t count = std::min(left, extents.back() - index.back());
    if (!visit(count)) return false;
    left -= count;
    if (left == 0) return true;
    size_t axis = index.size() - 1;
    do {
      move(axis, -index[axis]);
      --axis;
    } while (index[axis] + 1 == extents[axis]);
    move(axis, 1);
  }
}

}  // namespace

intptr_t StartOfBox(const LoopNest& nest, const LoopNest::Operand& operand,
                    const TileMemory& memory, const Box& box) {
  intptr_t address = operand.offset;
  if (nest.cube) {
    address += box.start.columns / kCubeLanes * operand.step_stride;
  } else {
    address += box.start.steps * operand.step_stride + box.start.columns * operand.column_stride;
    if (operand.segment_stride != 0) {
      address += box.start.steps / nest.tile.steps * operand.segment_stride;
    }
  }
  if (!operand.buffer) return address;
  if (const std::optional<BufferAssignment::Rows>& rows =
          memory.assignment.buffers[*operand.buffer].rows) {
    return address + reinterpret_cast<intptr_t>(memory.rows) + rows->offset -
           box.start.rows * rows->row_bytes;
  }
  return address + reinterpret_cast<intptr_t>(memory.buffers[*operand.buffer].data());
}

intptr_t AddressInRow(const LoopNest& nest, const LoopNest::Operand& operand, intptr_t start,
                      int64_t row) {
  for (size_t axis = nest.row_extents.size(); axis-- > 0; row /= nest.row_extents[axis])
    start += row % nest.row_extents[axis] * operand.row_strides[axis];
  return start;
}

std::byte* ThreadScratch(int64_t bytes) {
  thread_local Buffer scratch;
  if (scratch.size() < bytes) scratch = Buffer::Allocate(bytes);
  return scratch.data();
}

bool RunVectorTile(const jit::Launch& launch, RoutineFunction function, const TileMemory& memory,
                   const Box& box, RoutineArguments arguments) {
  Operands operands;
  arguments.steps = box.size.steps;
  arguments.columns = box.size.columns;
  return ForEachRun(launch, memory, box, operands, [&](int64_t count) {
    arguments.operands = operands.data();
    arguments.rows = count;
    return function(&arguments);
  });
}

}  // namespace opkiln
