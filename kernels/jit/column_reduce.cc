#include "kernels/jit/reduce.h"
#include "kernels/jit/schedules.h"
#include "kernels/jit/vector_loop.h"

namespace opkiln::jit {
namespace {

using Scope = Row::Scope;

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
    const VectorLoop loop(row_, roots, row_.lanes());
    For(row_.Index(0), steps, kColumnOrder.block, [&](Vec first) {
      loop.Cover(row_.Index(0), row_.columns(), {}, [&](Scope& scope, int, Carried none) {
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

void EmitColumnReduce(Row& row) { ColumnReduce(row).Emit(); }

}  // namespace opkiln::jit
