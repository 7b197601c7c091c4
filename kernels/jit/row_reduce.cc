#include <algorithm>

#include "kernels/jit/accumulator.h"
#include "kernels/jit/reduce.h"
#include "kernels/jit/schedules.h"
#include "kernels/jit/vector_loop.h"

namespace opkiln::jit {
namespace {

using Scope = Row::Scope;

// One pass over a row for each reduction, and one for the stores. A pass ends in a long chain of
// steps that wait for each other: its lanes are folded, and the result is perhaps divided. So each
// pass goes over a group of rows that fits the first cache, and one row's chain overlaps with the
// next row's loop.
class RowReduce {
 public:
  explicit RowReduce(Row& row)
      : row_(row),
        reductions_(row.Find(Primitive::kReduce)),
        is_saved_(row.routine().saved.size()),
        pitch_((row.steps() + row.Index(kMostLanes - 1)) & row.Index(-kMostLanes)) {
    // Each of a group's rows has its part of each scratch line.
    const Vec room = (row.scratch_line_bytes() >> 3).To(DType::kUint32);
    group_ =
        Least((room / pitch_.To(DType::kUint32)).To(DType::kInt64), row.Index(kMostGroupedRows));
    PlaceRowValues();
    PlanFetches();
  }

  void Emit() {
    While(
        {row_.Index(0)}, [&](const Carried& first) { return first[0] < row_.rows(); },
        [&](const Carried& first) -> Carried {
          EmitGroup(first[0], Least(first[0] + group_, row_.rows()));
          return {first[0] + group_};
        });
  }

 private:
  // A value that follows from reductions, is the same along a row, and passes to a later pass.
  struct RowValue {
    int id;
    // The pass at whose end it is known.
    int pass;
    // It has an element for each row of a group.
    llvm::Value* array;
  };

  // An access that a pass fetches for, so many bytes further on.
  struct Fetching {
    int id;
    int pass;
    Vec distance;
  };

  void PlaceRowValues() {
    const std::vector<Expr>& exprs = row_.routine().exprs;
    std::vector<int> pass_of(exprs.size(), -1);
    std::vector<bool> passes_on(exprs.size());
    for (int id = 0, pass = 0; id < std::ssize(exprs); ++id) {
      for (int operand : exprs[id].operands) pass_of[id] = std::max(pass_of[id], pass_of[operand]);
      if (exprs[id].primitive == Primitive::kReduce) {
        pass_of[id] = pass++;
        passes_on[id] = true;
      }
      for (int operand : exprs[id].operands) {
        if (row_.movement(id).along_steps || pass_of[id] > pass_of[operand])
          passes_on[operand] = true;
      }
    }
    for (int id = 0; id < std::ssize(exprs); ++id) {
      if (!passes_on[id] || pass_of[id] < 0 || row_.movement(id).along_steps) continue;
      row_values_.push_back(
          {id, pass_of[id], StackSlot(pitch_.builder(), kMostGroupedRows * sizeof(uint64_t))});
    }
  }

  void EmitGroup(Vec first, Vec end) {
    const int passes = static_cast<int>(reductions_.size());
    const auto for_rows = [&](int pass, absl::FunctionRef<void()> body) {
      row_.ForRows(first, end, [&](Vec index) {
        member_ = index - first;
        saved_start_ = member_ * pitch_;
        for (const RowValue& value : row_values_) {
          if (value.pass >= pass) continue;
          row_.scalars().values[value.id] =
              Load(value.array, row_.routine().exprs[value.id].dtype, {member_}, row_.isa());
        }
        body();
      });
    };
    const std::vector<int> stores = Stores(row_, true);
    for (int pass = 0; pass < passes; ++pass) {
      for_rows(pass, [&] {
        row_.scalars().values[reductions_[pass]] = Reduce(pass);
        for (const RowValue& value : row_values_) {
          if (value.pass != pass) continue;
          Store(value.array, row_.Evaluate(value.id, row_.scalars()), {member_}, row_.isa());
        }
        if (pass + 1 < passes) return;
        for (int id : Stores(row_, false)) row_.Evaluate(id, row_.scalars());
      });
    }
    if (stores.empty()) return;
    for_rows(passes, [&] {
      VectorLoop(row_, stores, row_.lanes()).StoreAll(row_.steps(), [&](Scope& scope, int) {
        Restore(scope);
      });
    });
  }

  // The first pass reads its rows from memory. Later ones find them in the cache, so meanwhile they
  // fetch the next group's, and the place of this group's results. They share that work.
  void PlanFetches() {
    const std::vector<bool> needed = row_.routine().PassOf(reductions_.front());
    const int later = static_cast<int>(reductions_.size()) - 1;
    if (later == 0) return;
    for (int id = 0; id < std::ssize(needed); ++id) {
      const Expr& expr = row_.routine().exprs[id];
      if (!row_.movement(id).along_steps || !(expr.writes() || (expr.reads() && needed[id])))
        continue;
      const int pass = 1 + static_cast<int>(fetches_.size()) % later;
      fetches_.push_back(
          {id, pass, expr.writes() ? row_.Index(0) : row_.operand(id).row_stride * group_});
    }
  }

  void FetchAhead(int pass, const Scope& scope, int turn) const {
    if (reductions_.size() == 1) row_.FetchAhead(scope, turn);
    for (const Fetching& fetch : fetches_) {
      if (fetch.pass == pass) row_.FetchAhead(fetch.id, scope, turn, fetch.distance);
    }
  }

  Vec Reduce(int pass) {
    const int id = reductions_[pass];
    const Accumulator accumulator(row_, id);
    const VectorLoop loop(row_, {id}, accumulator.lanes());
    const Vec identity = row_.Identity(id, 1);
    llvm::Value* tree = StackSlot(identity.builder(), kTreeDepth * sizeof(uint64_t));
    const auto level = [&](Vec depth) { return Offset(tree, depth << 3); };
    const Vec result =
        For(row_.Index(0), row_.steps(), kRowOrder.block, {identity},
            [&](Vec first, const Carried&) -> Carried {
              const Vec block = ReduceBlock(pass, accumulator, loop, first);
              return {JoinTree(row_, id, block, first, kRowOrder, level, row_.scalars().lanes)};
            })[0];
    const std::vector<bool> needed = row_.routine().PassOf(id);
    for (size_t i = 0; i < is_saved_.size(); ++i) {
      if (needed[row_.routine().saved[i]]) is_saved_[i] = true;
    }
    return result;
  }

  // The order's lanes take several registers. Each vector joins the first, which then goes to the
  // back. Folding by halves gives the same result wherever that rotation stops.
  Vec ReduceBlock(int pass, const Accumulator& accumulator, const VectorLoop& loop, Vec first) {
    const int id = reductions_[pass];
    const Vec identity = accumulator.Identity();
    const int count = accumulator.lanes();
    const Carried start(kRowOrder.lanes / count, identity);
    Carried partials =
        loop.Cover(first, BlockEnd(row_, first, kRowOrder), start,
                   [&](Scope& scope, int turn, Carried registers) {
                     Restore(scope);
                     Vec terms = accumulator.FromTerm(row_.Evaluate(accumulator.source(), scope));
                     Save(scope);
                     if (scope.lanes.is_tail()) terms = Select(scope.lanes.mask, terms, identity);
                     FetchAhead(pass, scope, turn);
                     for (int lane = 0; lane < scope.lanes.count; lane += count) {
                       registers[0] = row_.Combine(id, registers[0], terms.Part(lane, count));
                       std::ranges::rotate(registers, registers.begin() + 1);
                     }
                     return registers;
                   });
    for (size_t half = partials.size() / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < half; ++i)
        partials[i] = row_.Combine(id, partials[i], partials[i + half]);
    }
    return accumulator.ToResult(FoldLanes(id, partials[0]));
  }

  Vec FoldLanes(int id, Vec vector) const {
    for (int half = vector.lanes() / 2; half > 0; half /= 2) {
      vector = row_.Combine(id, vector.Part(0, half), vector.Part(half, half));
    }
    return vector.Lane(uint64_t{0});
  }

  // Where this row keeps saved expression number `i`.
  llvm::Value* SavedArray(int i) const {
    const int size = SizeOf(row_.routine().exprs[row_.routine().saved[i]].dtype);
    return Offset(row_.ScratchLine(row_.Index(i)), saved_start_ * row_.Index(size));
  }

  // Adds what earlier passes saved to the scope.
  void Restore(Scope& scope) const {
    for (int i = 0; i < std::ssize(is_saved_); ++i) {
      if (!is_saved_[i]) continue;
      const int id = row_.routine().saved[i];
      scope.values[id] =
          Load(SavedArray(i), row_.routine().exprs[id].dtype, scope.lanes.Unmasked(), row_.isa());
    }
  }

  void Save(const Scope& scope) const {
    for (int i = 0; i < std::ssize(is_saved_); ++i) {
      const Vec value = scope.values[row_.routine().saved[i]];
      if (is_saved_[i] || !value) continue;
      Store(SavedArray(i), value, scope.lanes.Unmasked(), row_.isa());
    }
  }

  Row& row_;
  const std::vector<int> reductions_;
  std::vector<RowValue> row_values_;
  std::vector<Fetching> fetches_;
  std::vector<bool> is_saved_;
  // The elements from one row's part of a scratch line to the next, and the rows of a group.
  Vec pitch_;
  Vec group_;
  // The number of the current row within its group, and where its part of a scratch line starts.
  Vec member_;
  Vec saved_start_;
};

}  // namespace

void EmitRowReduce(Row& row) { RowReduce(row).Emit(); }

}  // namespace opkiln::jit
