#include "kernels/jit/schedules.h"
#include "kernels/jit/vector_loop.h"

namespace opkiln::jit {

using Scope = Row::Scope;

void EmitMap(Row& row) {
  const VectorLoop loop(row, row.Find(Primitive::kStore), row.lanes());
  const bool fetches = !loop.is_cheap() || !FetchesWellUnasked();
  loop.StoreAll(row.columns(), [&](Scope& scope, int turn) {
    if (fetches) row.FetchAhead(scope, turn);
  });
}

// Updates to one element come from different steps, so they keep their order.
void EmitScatter(Row& row) {
  const int id = row.Find(Primitive::kScatter).front();
  For(row.Index(0), row.steps(), 1, [&](Vec step) {
    if (row.routine().walks[row.routine().exprs[id].slot].along_columns) {
      const Scope hoisted = row.Hoist({id}, row.lanes(), step);
      ForVectors(row.Index(0), row.columns(), row.lanes(), 1, {},
                 [&](const Lanes& lanes, Carried none) {
                   Scope scope{lanes, step, hoisted.values};
                   row.Evaluate(id, scope);
                   return none;
                 });
    } else {
      Scope scope{row.scalars().lanes, step, row.scalars().values};
      row.Evaluate(id, scope);
    }
  });
}

}  // namespace opkiln::jit
