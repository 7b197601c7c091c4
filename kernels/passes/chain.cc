#include <algorithm>
#include <set>

#include "kernels/jit/cube_tiling.h"
#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

// How far apart the two contractions may be, in launches.
constexpr size_t kFarthest = 32;
// A tile's rows of all that passes along the chain should fit the second cache, but fewer rows than
// this would spend their time fetching the right factors.
constexpr int64_t kRowsBytes = int64_t{256} << 10;
constexpr int64_t kLeastRows = 4 * kCubeRows;
constexpr int64_t kMostChainedRows = 16 * kCubeRows;

// Whether the launch's row r touches only the r-th of that many equal parts of the buffer.
bool KeepsToItsRow(const jit::Launch& launch, const Expr& expr, const jit::Plan& plan) {
  if (expr.primitive != Primitive::kLoad && expr.primitive != Primitive::kStore) return false;
  if (launch.cube && &expr == &launch.routine.Factor(1)) return false;
  const jit::Launch::Operand& operand = launch.operands[expr.slot];
  int64_t stride = plan.buffers[*operand.buffer].bytes;
  for (size_t axis = 0; axis < launch.row_extents.size(); ++axis) {
    if (stride % launch.row_extents[axis] != 0) return false;
    stride /= launch.row_extents[axis];
    if (launch.row_extents[axis] > 1 && operand.row_strides[axis] != stride) return false;
  }
  return true;
}

class Chainer {
 public:
  explicit Chainer(jit::Plan& plan) : plan_(plan), accesses_(plan.buffers.size()) {
    for (const jit::Launch& launch : plan.launches) {
      for (const jit::Launch::Operand& operand : launch.operands) {
        if (operand.buffer) ++accesses_[*operand.buffer];
      }
    }
    for (const jit::Plan::Output& output : plan.outputs) ++accesses_[output.buffer];
  }

  // Makes a chain that starts at this contraction, if it can. Gives the launch to try next.
  size_t TryFrom(size_t first) {
    std::vector<jit::Launch>& launches = plan_.launches;
    members_ = {first};
    passed_.clear();
    AddStores(launches[first]);
    for (size_t i = first + 1; i < std::min(launches.size(), first + kFarthest); ++i) {
      if (std::ranges::none_of(launches[i].operands, [&](const auto& x) { return IsPassed(x); })) {
        continue;
      }
      members_.push_back(i);
      if (launches[i].cube) return members_.size() > 2 && CanChain() ? Link() : first + 1;
      AddStores(launches[i]);
    }
    return first + 1;
  }

 private:
  bool IsPassed(const jit::Launch::Operand& operand) const {
    return operand.buffer && passed_.contains(*operand.buffer);
  }

  void AddStores(const jit::Launch& launch) {
    for (const jit::Launch::Operand& operand : launch.operands) {
      if (operand.is_store) passed_.insert(*operand.buffer);
    }
  }

  int64_t RowBytes(int buffer) const {
    return plan_.buffers[buffer].bytes / plan_.launches[members_[0]].whole.rows;
  }

  int64_t RowBytes() const {
    int64_t bytes = 0;
    for (int buffer : passed_) bytes += RowBytes(buffer);
    return bytes;
  }

  // Each tile would fetch all of those, and a few rows would be one tile for one thread.
  static bool ReadsLargeWeights(const jit::Launch& cube) {
    return cube.cube->batch_rows == cube.whole.rows && cube.whole.rows <= kMostChainedRows &&
           RightBytes(cube) > kRowsBytes;
  }

  // Of one batch.
  static int64_t RightBytes(const jit::Launch& cube) {
    return NumElements(cube.cube->contraction->terms) * cube.whole.columns *
           SizeOf(cube.routine.Factor(1).dtype);
  }

  // Whether a tile may stop short of the last keys in every launch. All that passes along must have
  // a key in each column, and only the softmax may sum along them.
  bool CanStopAtReach() const {
    const jit::Launch& last = plan_.launches[members_.back()];
    const Contraction& sum = *last.cube->contraction;
    if (!last.routine.Find(Extra::kReach) || sum.left_strides != Shape{1}) return false;
    return std::ranges::all_of(members_, [&](size_t member) {
      const jit::Launch& launch = plan_.launches[member];
      const bool is_row = launch.routine.schedule == Schedule::kRowReduce;
      const int64_t keys = is_row ? launch.whole.steps : launch.whole.columns;
      const bool is_plain = launch.routine.schedule == Schedule::kCube ||
                            launch.routine.schedule == Schedule::kMap || is_row;
      return is_plain && (&launch == &last || keys == sum.terms[0]) &&
             std::ranges::all_of(launch.routine.exprs, [&](const Expr& expr) {
               return KeepsToItsKey(launch, expr, sum);
             });
    });
  }

  bool KeepsToItsKey(const jit::Launch& launch, const Expr& expr, const Contraction& last) const {
    if (expr.primitive == Primitive::kReduce) return expr.origin.node == last.softmax_node;
    if (!expr.has_access() || !IsPassed(launch.operands[expr.slot])) return true;
    const jit::Launch::Operand& operand = launch.operands[expr.slot];
    const int64_t size = SizeOf(expr.dtype);
    if (operand.offset != 0 || RowBytes(*operand.buffer) != last.terms[0] * size) return false;
    if (launch.cube && launch.cube->contraction.get() == &last)
      return &expr == &launch.routine.Factor(0);
    if (launch.routine.schedule == Schedule::kRowReduce) return operand.step_stride == size;
    return operand.column_stride == size &&
           (!launch.cube || operand.step_stride == kCubeLanes * size);
  }

  bool CanChain() const {
    int elsewhere = 0;
    for (int buffer : passed_) elsewhere += accesses_[buffer];
    for (size_t member : members_) {
      const jit::Launch& launch = plan_.launches[member];
      if (launch.whole.rows != plan_.launches[members_[0]].whole.rows) return false;
      if (launch.tile.steps != launch.whole.steps) return false;
      if (launch.cube && (launch.cube->contraction->margins || ReadsLargeWeights(launch)))
        return false;
      if (!launch.cube && launch.tile.columns != launch.whole.columns) return false;
      for (const Expr& expr : launch.routine.exprs) {
        if (!expr.has_access() || !IsPassed(launch.operands[expr.slot])) continue;
        if (!KeepsToItsRow(launch, expr, plan_)) return false;
        --elsewhere;
      }
    }
    return elsewhere == 0 && kCubeRows * RowBytes() <= kThreadScratchBytes;
  }

  int64_t ChooseRows() const {
    const jit::Launch& head = plan_.launches[members_[0]];
    const int64_t most = std::min(std::clamp(kRowsBytes / RowBytes(), kLeastRows, kMostChainedRows),
                                  kThreadScratchBytes / RowBytes());
    const int64_t batch_rows = head.cube->batch_rows;
    // Few rows read a whole factor each, which is work enough for a tile.
    if (batch_rows <= most && RightBytes(head) >= kRowsBytes / 16) return batch_rows;
    if (batch_rows <= most)
      return std::min(batch_rows * std::max<int64_t>(kLeastRows / batch_rows, 1), most);
    return RoundUp(CeilDiv(batch_rows, CeilDiv(batch_rows, most / kCubeRows * kCubeRows)),
                   kCubeRows);
  }

  // The launches between the members need nothing of them, and go first.
  size_t Link() {
    const int64_t rows = std::min(ChooseRows(), plan_.launches[members_[0]].whole.rows);
    plan_.launches[members_[0]].stops_at_reach = CanStopAtReach();
    int64_t offset = 0;
    for (int buffer : passed_) {
      plan_.buffers[buffer].rows = {offset, RowBytes(buffer)};
      offset += RoundUp(rows * RowBytes(buffer), kMostLanes);
    }
    plan_.rows_bytes = std::max(plan_.rows_bytes, offset);

    const auto end = plan_.launches.begin() + members_.back() + 1;
    for (size_t moved = 0; moved < members_.size(); ++moved) {
      const auto member = plan_.launches.begin() + members_[moved] - moved;
      std::rotate(member, member + 1, end);
    }
    const auto head = end - members_.size();
    for (auto launch = head; launch != end; ++launch) {
      SetRows(*launch, rows);
      if (launch == head) continue;
      ++head->chained;
      head->tile_cost += launch->tile_cost;
      std::set nodes(head->nodes.begin(), head->nodes.end());
      nodes.insert(launch->nodes.begin(), launch->nodes.end());
      head->nodes.assign(nodes.begin(), nodes.end());
    }
    return members_.back() + 1;
  }

  static void SetRows(jit::Launch& launch, int64_t rows) {
    if (launch.cube) {
      jit::SetCubeTile(launch, {rows, 1, launch.whole.columns});
      return;
    }
    launch.tile_cost = CeilDiv(launch.tile_cost * rows, launch.tile.rows);
    launch.passes *= CeilDiv(rows, launch.tile.rows);
    launch.tile.rows = rows;
  }

  jit::Plan& plan_;
  std::vector<int> accesses_;
  // The launches of the chain that is being tried, and the buffers that all but the last one store.
  std::vector<size_t> members_;
  std::set<int> passed_;
};

}  // namespace

absl::Status Chain(Compilation& compilation) {
  std::vector<jit::Launch>& launches = compilation.jit.launches;
  if (launches.size() < 3) return absl::OkStatus();
  Chainer chainer(compilation.jit);
  for (size_t i = 0; i < launches.size();) i = launches[i].cube ? chainer.TryFrom(i) : i + 1;
  return absl::OkStatus();
}

}  // namespace opkiln
