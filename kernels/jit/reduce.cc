#include <algorithm>
#include <bit>

#include "kernels/jit/accumulator.h"
#include "kernels/jit/schedules.h"
#include "llvm/Analysis/VectorUtils.h"

namespace opkiln::jit {
namespace {

using Scope = Row::Scope;

// Adds the result of the block from `first` to the pairwise tree of reduction `id`, and gives the
// top of the tree, which after the last block is the whole result. The tree is a stack with one
// entry for each set bit of the count of earlier blocks, so joining follows binary carries.
Vec JoinTree(Row& row, int id, Vec value, Vec first, const ReductionOrder& order,
             absl::FunctionRef<llvm::Value*(Vec)> level, const Lanes& lanes) {
  const Vec earlier = first >> std::countr_zero<uint64_t>(order.block);
  const Vec depth = earlier.Call(llvm::Intrinsic::ctpop);
  const Vec is_last = first + row.Index(order.block) >= row.steps();
  const Vec carries = depth + row.Index(1) - (earlier + row.Index(1)).Call(llvm::Intrinsic::ctpop);
  const Vec joins = Select(is_last, depth, carries);
  value = For(row.Index(0), joins, 1, {value}, [&](Vec i, const Carried& top) -> Carried {
    const Vec below = Load(level(depth - i - row.Index(1)), value.dtype(), lanes, row.isa());
    return {row.Combine(id, below, top[0])};
  })[0];
  Store(level(depth - joins), value, lanes, row.isa());
  return value;
}

Vec BlockEnd(const Row& row, Vec first, const ReductionOrder& order) {
  return Least(first + row.Index(order.block), row.steps());
}

// The routine's stores that move along the steps, or those that do not.
std::vector<int> Stores(const Row& row, bool along_steps) {
  std::vector<int> stores = row.Find(Primitive::kStore);
  std::erase_if(stores, [&](int id) { return row.movement(id).along_steps != along_steps; });
  return stores;
}

// One pass over the row for each reduction, and one for the stores.
class RowReduce {
 public:
  explicit RowReduce(Row& row) : row_(row), is_saved_(row.routine().saved.size()) {}

  void Emit() {
    const std::vector<int> reductions = row_.Find(Primitive::kReduce);
    for (size_t pass = 0; pass < reductions.size(); ++pass) {
      // A second pass finds its row in the cache, so memory is free to work on the next.
      Ahead ahead = pass == 1 ? Ahead::kNextRow : Ahead::kNothing;
      if (reductions.size() == 1) ahead = Ahead::kAlongRow;
      row_.scalars().values[reductions[pass]] = Reduce(reductions[pass], ahead);
    }
    for (int id : Stores(row_, false)) row_.Evaluate(id, row_.scalars());
    const std::vector<int> stores = Stores(row_, true);
    if (stores.empty()) return;
    const Scope hoisted = row_.Hoist(stores, row_.lanes());
    ForVectors(row_.Index(0), row_.steps(), row_.lanes(), row_.Unroll(stores), {},
               [&](const Lanes& lanes, Carried none) {
                 Scope scope = Restore(hoisted, lanes);
                 for (int id : stores) row_.Evaluate(id, scope);
                 return none;
               });
  }

 private:
  // What a pass starts fetching.
  enum class Ahead : uint8_t { kNothing, kAlongRow, kNextRow };

  void FetchAhead(Ahead ahead, const Scope& scope, int turn) const {
    if (ahead == Ahead::kAlongRow) row_.FetchAhead(scope, turn);
    if (ahead != Ahead::kNextRow) return;
    // This row's stores are still to come.
    row_.FetchAhead(scope, turn, Cache::kFirst, [&](const Expr& access, const Row::Operand& at) {
      return access.writes() ? row_.Index(0) : at.row_stride;
    });
  }

  Vec Reduce(int id, Ahead ahead) {
    const Accumulator accumulator(row_, id);
    const Scope hoisted = row_.Hoist({id}, accumulator.lanes());
    const Vec identity = row_.Identity(id, 1);
    llvm::Value* tree = StackSlot(identity.builder(), kTreeDepth * sizeof(uint64_t));
    const auto level = [&](Vec depth) { return Offset(tree, depth << 3); };
    const Vec result =
        For(row_.Index(0), row_.steps(), kRowOrder.block, {identity},
            [&](Vec first, const Carried&) -> Carried {
              const Vec block = ReduceBlock(id, accumulator, hoisted, first, ahead);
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
  Vec ReduceBlock(int id, const Accumulator& accumulator, const Scope& hoisted, Vec first,
                  Ahead ahead) {
    int turn = 0;
    const Vec identity = accumulator.Identity();
    const int count = accumulator.lanes();
    const Carried start(kRowOrder.lanes / count, identity);
    Carried partials =
        ForVectors(first, BlockEnd(row_, first, kRowOrder), count, row_.Unroll({id}), start,
                   [&](const Lanes& lanes, Carried registers) {
                     Scope scope = Restore(hoisted, lanes);
                     Vec term = accumulator.FromTerm(row_.Evaluate(accumulator.source(), scope));
                     Save(scope);
                     if (lanes.is_tail()) term = Select(lanes.mask, term, identity);
                     FetchAhead(ahead, scope, turn++);
                     registers[0] = row_.Combine(id, registers[0], term);
                     std::ranges::rotate(registers, registers.begin() + 1);
                     return registers;
                   });
    for (size_t half = partials.size() / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < half; ++i)
        partials[i] = row_.Combine(id, partials[i], partials[i + half]);
    }
    return accumulator.ToResult(FoldLanes(id, partials[0], count));
  }

  Vec FoldLanes(int id, Vec vector, int count) const {
    for (int half = count / 2; half > 0; half /= 2) {
      const auto part = [&](int from) {
        return vector.Shuffle(vector, llvm::createSequentialMask(from, half, 0));
      };
      vector = row_.Combine(id, part(0), part(half));
    }
    return vector.Lane(uint64_t{0});
  }

  // A scope for these lanes, with what earlier passes saved.
  Scope Restore(const Scope& hoisted, const Lanes& lanes) const {
    Scope scope{lanes, {}, hoisted.values};
    for (int i = 0; i < std::ssize(is_saved_); ++i) {
      if (!is_saved_[i]) continue;
      const int id = row_.routine().saved[i];
      scope.values[id] = Load(row_.ScratchLine(row_.Index(i)), row_.routine().exprs[id].dtype,
                              lanes.Unmasked(), row_.isa());
    }
    return scope;
  }

  void Save(const Scope& scope) const {
    for (int i = 0; i < std::ssize(is_saved_); ++i) {
      const Vec value = scope.values[row_.routine().saved[i]];
      if (is_saved_[i] || !value) continue;
      Store(row_.ScratchLine(row_.Index(i)), value, scope.lanes.Unmasked(), row_.isa());
    }
  }

  Row& row_;
  std::vector<bool> is_saved_;
};

// Each pass goes down the strip a block of steps at a time, and across it within a block, so it
// reads a few long runs of memory. Reduction k keeps its tree in the scratch lines from k on, and
// so leaves its result in line k.
class ColumnReduce {
 public:
  explicit ColumnReduce(Row& row) : row_(row), reductions_(row.Find(Primitive::kReduce)) {}

  void Emit() {
    for (; finished_ < std::ssize(reductions_); ++finished_) Reduce(reductions_[finished_]);
    if (const std::vector<int> stores = Stores(row_, false); !stores.empty()) {
      Sweep(stores, row_.Index(1), [&](Vec, Scope& scope) {
        for (int id : stores) row_.Evaluate(id, scope);
      });
    }
    if (const std::vector<int> stores = Stores(row_, true); !stores.empty()) {
      Sweep(stores, row_.steps(), [&](Vec first, const Scope& across) {
        For(first, BlockEnd(row_, first, kColumnOrder), 1, [&](Vec step) {
          Scope scope{across.lanes, step, across.values};
          for (int id : stores) row_.Evaluate(id, scope);
        });
      });
    }
  }

 private:
  void Reduce(int id) {
    const auto level = [&](Vec depth) { return row_.ScratchLine(depth + row_.Index(finished_)); };
    Sweep({id}, row_.steps(), [&](Vec first, const Scope& across) {
      const Vec block = For(
          first, BlockEnd(row_, first, kColumnOrder), 1, {row_.Identity(id, across.lanes.count)},
          [&](Vec step, const Carried& sum) -> Carried {
            Scope scope{across.lanes, step, across.values};
            const Vec term = row_.Evaluate(row_.routine().exprs[id].operands[0], scope);
            return {row_.Combine(id, sum[0], term)};
          })[0];
      JoinTree(row_, id, block, first, kColumnOrder, level, across.lanes.Unmasked());
    });
  }

  // Calls `body` for each block of steps and each vector of columns, with all that `roots` need
  // and that is the same along the steps.
  void Sweep(const std::vector<int>& roots, Vec steps, absl::FunctionRef<void(Vec, Scope&)> body) {
    // Unrolling would repeat the loop over the steps, so a cheap body gets wider vectors instead.
    const int count = std::min<int>(row_.lanes() * std::min(row_.Unroll(roots), 2), kMostLanes);
    const Scope hoisted = row_.Hoist(roots, count);
    For(row_.Index(0), steps, kColumnOrder.block, [&](Vec first) {
      ForVectors(row_.Index(0), row_.columns(), count, 1, {},
                 [&](const Lanes& lanes, Carried none) {
                   Scope scope{lanes, {}, hoisted.values};
                   for (int root : roots) EvaluateAcross(root, scope);
                   body(first, scope);
                   return none;
                 });
    });
  }

  void EvaluateAcross(int root, Scope& scope) const {
    const std::vector<bool> needed = row_.routine().PassOf(root);
    for (int k = 0; k < finished_; ++k) {
      const int id = reductions_[k];
      if (!needed[id]) continue;
      scope.values[id] = Load(row_.ScratchLine(row_.Index(k)), row_.routine().exprs[id].dtype,
                              scope.lanes.Unmasked(), row_.isa());
    }
    for (int id = 0; id < root; ++id) {
      if (needed[id] && !row_.movement(id).along_steps) row_.Evaluate(id, scope);
    }
  }

  Row& row_;
  const std::vector<int> reductions_;
  int finished_ = 0;
};

}  // namespace

void EmitRowReduce(Row& row) { RowReduce(row).Emit(); }

void EmitColumnReduce(Row& row) { ColumnReduce(row).Emit(); }

}  // namespace opkiln::jit
