#include "kernels/jit/vector_loop.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace opkiln::jit {
namespace {

// About the instructions of one vector.
int CostOfVector(const Row& row, const std::vector<int>& roots) {
  int cost = 1;
  for (int root : roots) {
    const std::vector<bool> needed = row.routine().PassOf(root);
    for (int id = 0; id < root; ++id) {
      const bool moves = row.movement(id).along_steps || row.movement(id).along_columns;
      if (needed[id] && moves) cost += row.routine().CostOf(id);
    }
  }
  return cost;
}

// Elements that move or are computed one by one gain nothing from more lanes.
bool GoesLaneByLane(const Routine& routine) {
  return std::ranges::any_of(routine.exprs, [&](const Expr& expr) {
    return expr.calls_library() || expr.primitive == Primitive::kGather ||
           (expr.has_access() && routine.walks[expr.slot].pace != Routine::Pace::kContiguous);
  });
}

// The power of two of vectors that fit a budget of instructions, from 1 to `most`.
int VectorsWithin(int budget, int cost, int most) {
  return static_cast<int>(std::bit_floor<unsigned>(std::clamp(budget / cost, 1, most)));
}

}  // namespace

VectorLoop::VectorLoop(Row& row, std::vector<int> roots, int lanes)
    : row_(row), roots_(std::move(roots)), lanes_(lanes) {
  // So many instructions hide a loop's overhead. More would only slow the compile.
  constexpr int kCheapTurn = 32;
  // A formula that would take more has enough independent steps of its own.
  constexpr int kWideTurn = 512;
  constexpr int kTurnRegisters = 4;
  const IsaTraits& isa = TraitsOf(row.isa());
  const Schedule schedule = row.routine().schedule;
  const int cost = CostOfVector(row, roots_);
  const int registers = isa.vector_bytes / isa.register_bytes;
  const int most = kTurnRegisters / registers;
  // A turn that reaches all of a row's partial sums need not rotate them.
  const bool sums = schedule == Schedule::kRowReduce &&
                    row.routine().exprs[roots_.front()].primitive == Primitive::kReduce;
  const int vectors = VectorsWithin(kCheapTurn, cost, sums ? kTurnRegisters : most);
  is_cheap_ = vectors > 1;
  const int width =
      GoesLaneByLane(row.routine()) ? 1 : VectorsWithin(kWideTurn, cost * registers, most);
  wide_lanes_ = std::min<int>(lanes * width, kMostLanes);
  // Down the columns, unrolling would repeat the loop over the steps.
  unroll_ = schedule == Schedule::kColumnReduce ? 1 : std::max(vectors * lanes / wide_lanes_, 1);
  plain_ = row.Hoist(roots_, lanes_);
  wide_ = wide_lanes_ == lanes_ ? plain_ : row.Hoist(roots_, wide_lanes_);
}

Carried VectorLoop::Cover(Vec begin, Vec end, const Carried& carried, Body body) const {
  int turn = 0;
  return ForVectors(begin, end, wide_lanes_, unroll_, lanes_, carried,
                    [&](const Lanes& lanes, const Carried& values) {
                      Row::Scope scope{lanes, {}, (lanes.is_tail() ? plain_ : wide_).values};
                      return body(scope, turn++, values);
                    });
}

void VectorLoop::StoreAll(Vec end, absl::FunctionRef<void(Row::Scope&, int)> prepare) const {
  const Row::Operand& target = row_.operand(roots_.front());
  const int size = SizeOf(row_.routine().exprs[roots_.front()].dtype);
  const Vec none = row_.Index(0);
  const Vec address = AddressOf(none.builder(), target.data);
  const Vec to_line = (-address & row_.Index(kLineBytes - 1)) >> std::countr_zero<unsigned>(size);
  const Vec head = Select(end >= row_.Index(kAlignedRunBytes / size), to_line, none);
  // A line that two rows share goes through the cache, and would hold up the streamed stores behind
  // it. So fetch the one at the end of the row after the next.
  const Vec to_shared = (target.row_stride << 1) + end * row_.Index(size);
  If(target.streams & (((address + to_shared) & row_.Index(kLineBytes - 1)) != none),
     [&] { Fetch(none.builder(), Offset(target.data, to_shared), Cache::kFirst); });
  // The head goes through the code of the tail.
  While(
      {none}, [&](const Carried& at) { return at[0] < end; },
      [&](const Carried& at) -> Carried {
        const Vec stop = Select(at[0] < head, head, end);
        Cover(at[0], stop, {}, [&](Row::Scope& scope, int turn, Carried nothing) {
          prepare(scope, turn);
          for (int id : roots_) row_.Evaluate(id, scope);
          return nothing;
        });
        return {stop};
      });
}

}  // namespace opkiln::jit
