#include "kernels/ir/routine.h"

#include <algorithm>

namespace opkiln {

std::vector<Routine::Walk> Routine::Movement() const {
  std::vector<Walk> movement(exprs.size());
  for (size_t id = 0; id < exprs.size(); ++id) {
    const Expr& expr = exprs[id];
    if (expr.has_access()) movement[id] = walks[expr.slot];
    if (expr.primitive == Primitive::kStore) continue;
    if (Sweeps(expr.primitive)) {
      movement[id].along_steps = expr.primitive != Primitive::kReduce;
      movement[id].along_columns = !VectorsRunAlongSteps(schedule);
      continue;
    }
    for (int operand : expr.operands) {
      movement[id].along_steps |= movement[operand].along_steps;
      movement[id].along_columns |= movement[operand].along_columns;
    }
  }
  return movement;
}

std::vector<bool> Routine::PassOf(int root) const {
  std::vector<bool> needed(exprs.size());
  needed[root] = true;
  for (int id = root; id >= 0; --id) {
    const Primitive primitive = exprs[id].primitive;
    const bool is_sum = primitive == Primitive::kReduce || primitive == Primitive::kContract;
    if (!needed[id] || (id != root && is_sum)) continue;
    for (int operand : exprs[id].operands) needed[operand] = true;
  }
  return needed;
}

int Routine::Contraction() const {
  const auto found = std::ranges::find(exprs, Primitive::kContract, &Expr::primitive);
  return static_cast<int>(found - exprs.begin());
}

std::optional<int> Routine::Find(Extra extra) const {
  const std::optional<size_t> position = cube.Find(extra);
  return position ? std::optional(exprs[Contraction()].operands[*position]) : std::nullopt;
}

int Routine::CostOf(int id) const {
  constexpr int kLibraryCalls = 160;
  constexpr int kLaneByLane = 16;
  const Expr& expr = exprs[id];
  if (expr.calls_library()) return kLibraryCalls;
  const bool is_strided = expr.has_access() && walks[expr.slot].pace == Pace::kStrided;
  return TraitsOf(expr.primitive).cost + (is_strided ? kLaneByLane : 0);
}

int Routine::ScratchLines() const {
  const auto sweeps = static_cast<int>(std::ranges::count_if(exprs, Sweeps, &Expr::primitive));
  switch (schedule) {
    case Schedule::kTranspose:
      return static_cast<int>(kPanelSteps *
                              std::ranges::count(walks, Pace::kCrosswise, &Walk::pace));
    case Schedule::kColumnReduce:
      return sweeps + kTreeDepth;
    case Schedule::kColumnScan:  // Sums, and what they lost.
    case Schedule::kSort:        // Keys, and their indices.
      return 2 * sweeps;
    case Schedule::kCube:
    case Schedule::kMatrixCube:
      return 1;
    default:
      return static_cast<int>(saved.size());
  }
}

}  // namespace opkiln
