#include "kernels/tiles.h"

#include <algorithm>
#include <bit>

#include "absl/container/inlined_vector.h"

namespace opkiln {
namespace {

using Box = Launch::Box;
using Operands = absl::InlinedVector<RoutineOperand, 8>;

// Where the box would start in row 0.
intptr_t Origin(const Launch& launch, const Launch::Operand& operand, const TileMemory& memory,
                const Box& box) {
  intptr_t address = operand.offset;
  if (launch.cube) {
    address += box.start.columns / kCubeLanes * operand.step_stride;
  } else {
    address += box.start.steps * operand.step_stride + box.start.columns * operand.column_stride;
    if (operand.segment_stride != 0) {
      address += box.start.steps / launch.tile.steps * operand.segment_stride;
    }
  }
  if (!operand.buffer) return address;
  if (const std::optional<Plan::Rows>& rows = memory.plan.buffers[*operand.buffer].rows) {
    return address + reinterpret_cast<intptr_t>(memory.rows) + rows->offset -
           box.start.rows * rows->row_bytes;
  }
  return address + reinterpret_cast<intptr_t>(memory.buffers[*operand.buffer].data());
}

// Calls `visit` with the operands and the length of each run of the box's rows along the innermost
// row axis, while it gives true.
template <typename Visit>
bool ForEachRun(const Launch& launch, const TileMemory& memory, const Box& box, Operands& operands,
                Visit visit) {
  const Shape& extents = launch.row_extents;
  Shape index(extents.size());
  int64_t rest = box.start.rows;
  for (size_t axis = extents.size(); axis-- > 0; rest /= extents[axis]) {
    index[axis] = rest % extents[axis];
  }
  for (const Launch::Operand& operand : launch.operands) {
    intptr_t address = Origin(launch, operand, memory, box);
    for (size_t axis = 0; axis < index.size(); ++axis) {
      address += index[axis] * operand.row_strides[axis];
    }
    operands.push_back(
        {address, operand.row_strides.back(), operand.step_stride, operand.column_stride});
  }
  const auto move = [&](size_t axis, int64_t steps) {
    index[axis] += steps;
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i].address += steps * launch.operands[i].row_strides[axis];
    }
  };
  for (int64_t left = box.size.rows;;) {
    const int64_t count = std::min(left, extents.back() - index.back());
    if (!visit(count)) return false;
    if ((left -= count) == 0) return true;
    size_t axis = index.size() - 1;
    do {
      move(axis, -index[axis]);
      --axis;
    } while (index[axis] + 1 == extents[axis]);
    move(axis, 1);
  }
}

// The rows of a contraction have a table of addresses, so that a patch can take any of them.
class CubeTile {
 public:
  CubeTile(const Launch& launch, RoutineFunction function, const RoutineArguments& arguments)
      : launch_(launch),
        cube_(*launch.cube),
        function_(function),
        arguments_(arguments),
        addresses_(reinterpret_cast<intptr_t*>(arguments.scratch)),
        slots_(std::ssize(launch.operands)) {}

  bool Run(const TileMemory& memory, const Box& box) {
    Operands operands;
    intptr_t* entry = addresses_;
    ForEachRun(launch_, memory, box, operands, [&](int64_t count) {
      for (int64_t row = 0; row < count; ++row) {
        for (const RoutineOperand& at : operands) *entry++ = at.address + row * at.row_stride;
      }
      return true;
    });
    for (int64_t i = 0; i < kSpareRows * slots_; ++i) entry[i] = entry[i - slots_];
    arguments_.operands = operands.data();
    for (int64_t row = 0; row < box.size.rows; row += arguments_.rows) {
      const int64_t alike = cube_.rows_alike - (box.start.rows + row) % cube_.rows_alike;
      arguments_.rows = std::min(box.size.rows - row, alike);
      if (!RunRows(addresses_ + row * slots_, box.size.columns)) return false;
    }
    return true;
  }

 private:
  void CopyRows(CubeArguments& call) const {
    const Expr& left = launch_.routine.Factor(0);
    const int64_t bytes = NumElements(cube_.contraction->terms) * SizeOf(left.dtype);
    std::byte* const copy = arguments_.scratch + cube_.left_offset;
    call.left = copy;
    call.left_bytes = RoundUp(bytes, kMatrixRowBytes);
    call.left_stride = cube_.left_stride;
    for (int64_t row = 0; row < arguments_.rows; ++row) {
      const auto* from = std::bit_cast<const std::byte*>(call.addresses[row * slots_ + left.slot]);
      std::byte* to = copy + row * call.left_stride;
      for (const TermRun& run : cube_.runs) to = std::copy(from + run.begin, from + run.end, to);
      std::fill_n(to, call.left_bytes - bytes, std::byte{});
    }
  }

  // Takes the terms a few at a time, each time across all panels.
  bool RunRows(const intptr_t* addresses, int64_t columns) {
    const Routine& routine = launch_.routine;
    const Expr& sum = routine.exprs[routine.Contraction()];
    const Expr& right = routine.exprs[sum.operands[1]];
    const int64_t size = SizeOf(sum.dtype);
    const int64_t block_stride = launch_.operands[right.slot].step_stride;
    const int64_t runs = std::ssize(cube_.runs);
    CubeArguments call{.addresses = addresses,
                       .term_stride = cube_.contraction->right_stride * SizeOf(right.dtype) *
                                      TermsAtOnce(routine.exprs[sum.operands[0]].dtype),
                       .sums_stride = cube_.runs_at_once < runs ? kPanelColumns * size : 0};
    arguments_.cube = &call;
    if (routine.schedule == Schedule::kMatrixCube) CopyRows(call);
    constexpr int64_t kPanelBlocks = kPanelColumns / kCubeLanes;
    const int64_t blocks = RoundUp(CeilDiv(columns, kCubeLanes), kPanelBlocks);
    intptr_t terms = addresses[right.slot];
    for (int64_t run = 0; run < runs; run += call.run_count) {
      call.runs = &cube_.runs[run];
      call.run_count = std::min(cube_.runs_at_once, runs - run);
      call.resumes = run > 0 ? 1 : 0;
      call.finishes = run + call.run_count == runs ? 1 : 0;
      int64_t left_bytes = 0;
      for (const TermRun& each : absl::Span(call.runs, call.run_count)) {
        left_bytes += each.end - each.begin;
      }
      const intptr_t next_terms = call.finishes != 0 ? addresses[right.slot] + blocks * block_stride
                                                     : terms + left_bytes / size * call.term_stride;
      call.sums = arguments_.scratch + cube_.sums_offset;
      for (call.block = 0; call.block < blocks; call.block += kPanelBlocks) {
        call.right = terms + call.block * block_stride;
        const bool is_last = call.block + kPanelBlocks == blocks;
        call.next_right = is_last ? next_terms : call.right + kPanelBlocks * block_stride;
        arguments_.columns = std::min(kPanelColumns, columns - call.block * kCubeLanes);
        if (!function_(&arguments_)) return false;
        call.sums += (arguments_.rows + kCubeRows) * call.sums_stride;
      }
      terms = next_terms;
    }
    return true;
  }

  const Launch& launch_;
  const Launch::Cube& cube_;
  const RoutineFunction function_;
  RoutineArguments arguments_;
  intptr_t* const addresses_;
  const int64_t slots_;
};

}  // namespace

bool RunTile(const Launch& launch, RoutineFunction function, const TileMemory& memory,
             const Box& box, RoutineArguments arguments) {
  if (launch.cube) return CubeTile(launch, function, arguments).Run(memory, box);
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
