#include <algorithm>
#include <bit>

#include "kernels/jit/schedules.h"

namespace opkiln::jit {
namespace {

using Scope = Row::Scope;

// How many columns come before the first store reaches a whole vector's boundary, or 0 if the row
// is too short to gain from that.
Vec UnalignedColumns(const Row& row, int store) {
  constexpr int kFewVectors = 8;
  const int size = SizeOf(row.routine().exprs[store].dtype);
  const Vec none = row.Index(0);
  const Vec address =
      none.With(none.builder().CreatePtrToInt(row.operand(store).data, none.value()->getType()));
  const Vec bytes = -address & row.Index(std::min(row.lanes() * size, kLineBytes) - 1);
  return Select(row.columns() > row.Index(kFewVectors * row.lanes()),
                bytes >> std::countr_zero<unsigned>(size), none);
}

}  // namespace

void EmitMap(Row& row) {
  const std::vector<int> stores = row.Find(Primitive::kStore);
  const Scope hoisted = row.Hoist(stores, row.lanes());
  const Vec head = UnalignedColumns(row, stores.front());
  const int unroll = row.Unroll(stores);
  const bool fetches = unroll == 1 || !FetchesWellUnasked();
  int turn = 0;
  const auto map = [&](const Lanes& lanes, Carried none) {
    Scope scope{lanes, {}, hoisted.values};
    if (fetches) row.FetchAhead(scope, turn++);
    for (int id : stores) row.Evaluate(id, scope);
    return none;
  };
  // The head goes through the code of the tail.
  While(
      {row.Index(0)}, [&](const Carried& at) { return at[0] < row.columns(); },
      [&](const Carried& at) -> Carried {
        const Vec end = Select(at[0] < head, head, row.columns());
        ForVectors(at[0], end, row.lanes(), unroll, {}, map);
        return {end};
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
