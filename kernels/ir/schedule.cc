#include "kernels/ir/schedule.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

namespace opkiln {
namespace {

// From this cost on, reading a value back is cheaper than computing it again.
constexpr int kWorthSaving = 8;
// Fewer columns than this would leave most of each vector empty.
constexpr int64_t kFewColumns = 8;

// The axes that are neither steps nor columns are rows.
struct AxisRoles {
  Schedule schedule;
  std::optional<size_t> steps;
  std::optional<size_t> columns;
};

// A load that jumps along the last axis is transposed if it is contiguous along another.
AxisRoles RolesInMap(const Kernel& kernel) {
  const Shape& extents = kernel.loop.extents;
  const size_t last = extents.size() - 1;
  for (const Expr& expr : kernel.exprs) {
    if (expr.primitive != Primitive::kLoad) continue;
    const Shape& strides = kernel.accesses[expr.slot].strides;
    if (strides[last] == 0 || strides[last] == 1) continue;
    const size_t across = std::ranges::find(strides, 1) - strides.begin();
    const bool is_long_across = across < last && extents[across] >= kPanelSteps;
    if (extents[last] < kFewColumns) {
      const size_t longest = std::ranges::max_element(extents) - extents.begin();
      return {Schedule::kMap, {}, is_long_across ? across : longest};
    }
    if (is_long_across) return {Schedule::kTranspose, across, last};
  }
  return {Schedule::kMap, {}, last};
}

AxisRoles ChooseRoles(const Kernel& kernel) {
  const Loop& loop = kernel.loop;
  if (!loop.sweep) return RolesInMap(kernel);
  const size_t last = loop.extents.size() - 1;
  const auto steps = loop.has_steps() ? std::optional(loop.swept_begin) : std::nullopt;
  const auto columns = loop.IsSwept(last) ? std::nullopt : std::optional(last);
  switch (*loop.sweep) {
    case Primitive::kContract:
      return {Schedule::kCube, last - 1, last};
    case Primitive::kSort:
      return {Schedule::kSort, steps};
    case Primitive::kScatter:
      return {Schedule::kScatter, steps, columns};
    case Primitive::kScan:
      return {columns ? Schedule::kColumnScan : Schedule::kRowScan, steps, columns};
    default:
      return {columns ? Schedule::kColumnReduce : Schedule::kRowReduce, steps, columns};
  }
}

Shape RowsOf(const Shape& per_axis, const AxisRoles& roles, int64_t scale) {
  Shape rows;
  for (size_t axis = 0; axis < per_axis.size(); ++axis) {
    if (axis != roles.steps && axis != roles.columns) rows.push_back(per_axis[axis] * scale);
  }
  if (rows.empty()) rows.push_back(scale);
  return rows;
}

// Whether tiles, which count columns fastest, then steps, then rows, follow the loop's own order.
bool KeepsOrder(const AxisRoles& roles, size_t rank) {
  const bool is_regular = roles.schedule != Schedule::kTranspose &&
                          roles.schedule != Schedule::kSort &&
                          roles.schedule != Schedule::kScatter && roles.schedule != Schedule::kCube;
  const size_t inner = rank - (roles.columns ? 1 : 0);
  return is_regular && roles.columns.value_or(inner) == inner &&
         (!roles.steps || *roles.steps + 1 == inner);
}

// Whether the access visits each element of its buffer once, in order, as the loop goes.
bool IsSequential(const Access& access, const Loop& loop, const BufferAssignment& memory) {
  int64_t expected = 1;
  for (size_t axis = loop.extents.size(); axis-- > 0;) {
    if (loop.IsSwept(axis) && access.strides[axis] == 0) continue;
    if (access.strides[axis] != expected) return false;
    expected *= loop.extents[axis];
  }
  return access.buffer && access.segment_stride == 0 &&
         expected * SizeOf(access.dtype) == memory.buffers[*access.buffer].bytes;
}

Routine::Walk WalkOf(const Expr& expr, const Access& access, const AxisRoles& roles) {
  const int64_t step = roles.steps ? access.strides[*roles.steps] : 0;
  const int64_t column = roles.columns ? access.strides[*roles.columns] : 0;
  Routine::Walk walk{step != 0, column != 0};
  const int64_t lane = VectorsRunAlongSteps(roles.schedule) ? step : column;
  if (lane == 0 || lane == 1) return walk;
  const bool turns =
      roles.schedule == Schedule::kTranspose && expr.primitive == Primitive::kLoad && step == 1;
  walk.pace = turns ? Routine::Pace::kCrosswise : Routine::Pace::kStrided;
  return walk;
}

// The costly expressions that move along the row, and that more than one pass needs.
std::vector<int> ChooseSaved(const Routine& routine) {
  constexpr int kNoPass = -1;
  constexpr int kManyPasses = -2;
  // The root of the one pass that needs each expression.
  std::vector<int> passes(routine.exprs.size(), kNoPass);
  std::vector<int> saved;
  for (int id = static_cast<int>(passes.size()); id-- > 0;) {
    const Expr& expr = routine.exprs[id];
    if (passes[id] == kManyPasses && routine.CostOf(id) >= kWorthSaving) saved.push_back(id);
    const bool is_root =
        expr.primitive == Primitive::kReduce || expr.primitive == Primitive::kStore;
    const int pass = is_root ? id : passes[id];
    if (pass == kNoPass) continue;
    for (int operand : expr.operands) {
      passes[operand] = passes[operand] == kNoPass || passes[operand] == pass ? pass : kManyPasses;
    }
  }
  if (saved.empty()) return saved;
  const std::vector<Routine::Walk> movement = routine.Movement();
  std::erase_if(saved, [&](int id) { return !movement[id].along_steps; });
  std::ranges::reverse(saved);
  return saved;
}

std::vector<int> NodesOf(const Kernel& kernel) {
  std::vector<int> nodes;
  for (const Expr& expr : kernel.exprs) {
    const std::optional<int>& node = expr.origin.node;
    if (node && (nodes.empty() || nodes.back() != node)) nodes.push_back(*node);
  }
  std::ranges::sort(nodes);
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
  return nodes;
}

LoopNest ScheduleLoop(Kernel& kernel, const BufferAssignment& memory) {
  const Loop& loop = kernel.loop;
  const AxisRoles roles = ChooseRoles(kernel);
  LoopNest nest{
      .routine = {roles.schedule}, .scalars = std::move(kernel.scalars), .nodes = NodesOf(kernel)};
  nest.row_extents = RowsOf(loop.extents, roles, 1);
  nest.whole = {NumElements(nest.row_extents), roles.steps ? loop.extents[*roles.steps] : 1,
                roles.columns ? loop.extents[*roles.columns] : 1};
  nest.swept_steps = loop.segment != 0 ? loop.segment : nest.whole.steps;
  if (roles.schedule == Schedule::kSort) {
    const int64_t room = std::max(std::min(2 * loop.kept, nest.whole.steps), kLeastSortRoom);
    nest.sort_room = static_cast<int64_t>(std::bit_ceil<uint64_t>(room));
  }
  Routine& routine = nest.routine;
  routine.exprs = std::move(kernel.exprs);
  routine.walks.reserve(kernel.accesses.size());
  nest.operands.reserve(kernel.accesses.size());
  for (const Expr& expr : routine.exprs) {
    if (!expr.has_access()) continue;
    const Access& access = kernel.accesses[expr.slot];
    const int64_t size = access.buffer ? SizeOf(access.dtype) : 1;
    nest.operands.push_back({
        .buffer = access.buffer,
        .is_store = access.is_store,
        .is_sequential =
            KeepsOrder(roles, loop.extents.size()) && IsSequential(access, loop, memory),
        .offset = access.offset * size,
        .row_strides = RowsOf(access.strides, roles, size),
        .step_stride = roles.steps ? access.strides[*roles.steps] * size : 0,
        .column_stride = roles.columns ? access.strides[*roles.columns] * size : 0,
        .segment_stride = access.segment_stride * size,
    });
    routine.walks.push_back(WalkOf(expr, access, roles));
  }
  if (routine.schedule == Schedule::kRowReduce) routine.saved = ChooseSaved(routine);
  return nest;
}

// Orders the axes as batches, rows, blocks and their lanes. Gives how many rows a batch has.
int64_t OrderForCube(Kernel& kernel, const Access& left, Access& right,
                     absl::Span<const int> of_scales) {
  Shape& extents = kernel.loop.extents;
  const size_t lanes = extents.size() - 1;
  // A result of one column is still stored a vector at a time.
  for (Access& access : kernel.accesses) {
    if (access.is_store && extents[lanes] == 1) access.strides[lanes] = 1;
  }
  size_t blocks = 0;
  while (blocks < lanes && (left.strides[blocks] != 0 || right.strides[blocks] == 0)) ++blocks;
  if (blocks == lanes || extents[lanes] != kCubeLanes) {
    blocks = extents.size();
    extents.push_back(1);
    for (Access& access : kernel.accesses) {
      access.strides.push_back(access.strides[lanes] * kCubeLanes);
    }
    right.strides.back() = kernel.loop.contraction->layout->block_stride;
    for (int slot : of_scales)
      kernel.accesses[slot].strides.back() = kernel.loop.contraction->scale_block_stride;
  }
  const auto rank = [&](size_t axis) {
    if (axis == lanes || axis == blocks) return axis == lanes ? 3 : 2;
    return right.strides[axis] == 0 ? 1 : 0;
  };
  Shape order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t axis) { return std::pair(rank(axis), axis); });
  int64_t rows = 1;
  for (size_t axis : order) rows *= rank(axis) == 1 ? extents[axis] : 1;
  extents = Permute(extents, order);
  for (Access& access : kernel.accesses) access.strides = Permute(access.strides, order);
  return rows;
}

LoopNest ScheduleCube(Kernel& kernel, const BufferAssignment& memory) {
  const Expr& sum = *std::ranges::find(kernel.exprs, Primitive::kContract, &Expr::primitive);
  const int left = kernel.exprs[sum.operands[0]].slot;
  const int right = kernel.exprs[sum.operands[1]].slot;
  const CubeForm& form = kernel.loop.contraction->form;
  absl::InlinedVector<int, 2> of_scales;
  for (Extra extra : {Extra::kScales, Extra::kZeros}) {
    if (const auto operand = form.Find(extra))
      of_scales.push_back(kernel.exprs[sum.operands[*operand]].slot);
  }
  const int64_t rows =
      OrderForCube(kernel, kernel.accesses[left], kernel.accesses[right], of_scales);
  LoopNest nest = ScheduleLoop(kernel, memory);
  nest.whole.columns *= std::exchange(nest.whole.steps, 1);
  nest.swept_steps = 1;
  nest.cube = {kernel.loop.contraction, rows};
  if (kernel.loop.contraction->layout->multiplier == Multiplier::kMatrices) {
    nest.routine.schedule = Schedule::kMatrixCube;
  }
  // The code walks every factor alike.
  nest.routine.walks[left] = nest.routine.walks[right] = {};
  for (int slot : of_scales) nest.routine.walks[slot] = {};
  nest.routine.cube = form;
  return nest;
}

}  // namespace

LoopNest ScheduleKernel(Kernel kernel, const BufferAssignment& memory) {
  return kernel.loop.contraction ? ScheduleCube(kernel, memory) : ScheduleLoop(kernel, memory);
}

}  // namespace opkiln
