#include "kernels/jit/panel.h"

namespace opkiln::jit {

Panel::Panel(Row& row)
    : row_(row),
      sum_(row.routine().exprs[row.routine().Contraction()]),
      arguments_(row.Pointer(row.arguments(), offsetof(RoutineArguments, cube))),
      first_block_(Field(offsetof(CubeArguments, block))) {
  if (const std::optional<int> id = row.routine().Find(Extra::kIsExact))
    is_exact_ = row.Evaluate(*id, row.scalars());
}

llvm::Value* Panel::AddressesOf(Vec row) const {
  const Vec pitch = row_.Index(std::ssize(row_.routine().walks) * int64_t{sizeof(intptr_t)});
  return Offset(Pointer(offsetof(CubeArguments, addresses)), row * pitch);
}

Panel::Run Panel::RunAt(Vec number) const {
  llvm::Value* run =
      Offset(Pointer(offsetof(CubeArguments, runs)), number * row_.Index(sizeof(TermRun)));
  return {row_.Field(run, offsetof(TermRun, begin)), row_.Field(run, offsetof(TermRun, end)),
          row_.Field(run, offsetof(TermRun, before))};
}

Vec Panel::InRight(Vec left_bytes) const {
  const Vec steps = left_bytes >> std::countr_zero<unsigned>(SizeOf(dtype()));
  return steps * Field(offsetof(CubeArguments, term_stride));
}

void Panel::FetchForEpilogue(Vec row, Vec column, int blocks, Cache cache) const {
  const Routine& routine = row_.routine();
  llvm::Value* addresses = AddressesOf(Least(row, row_.rows()));
  const Vec block = first_block_ + BlockOf(column);
  for (int id = 0; id < std::ssize(routine.exprs); ++id) {
    const Expr& expr = routine.exprs[id];
    const bool is_plain = expr.primitive == Primitive::kLoad || expr.primitive == Primitive::kStore;
    if (!is_plain || !routine.walks[expr.slot].along_columns) continue;
    llvm::Value* start = row_.Pointer(addresses, expr.slot * sizeof(intptr_t));
    for (int64_t i = 0; i < blocks; ++i) {
      const Vec distance = (block + row_.Index(i)) * row_.operand(id).step_stride;
      Fetch(row.builder(), Offset(start, distance), cache);
    }
  }
}

void Panel::InRow(Vec row, absl::FunctionRef<void(StoreResults)> body) {
  const std::vector<int> stores = row_.Find(Primitive::kStore);
  const Row::Scope of_all_rows = row_.scalars();
  row_.MoveTo(AddressesOf(row));
  const Row::Scope hoisted = row_.Hoist(stores, kCubeLanes);
  body([&](const Lanes& lanes, Vec sums) {
    Row::Scope scope{lanes, first_block_ + BlockOf(lanes.index), hoisted.values};
    scope.values[row_.routine().Contraction()] = sums;
    scope.lanes.index = row_.Index(0);
    for (int id : stores) row_.Evaluate(id, scope);
  });
  row_.scalars() = of_all_rows;
}

void Panel::Finish(llvm::Value* sums, Vec first_row, Vec most_rows, Vec begin, Vec end) {
  For(row_.Index(0), Least(row_.rows() - first_row, most_rows), 1, [&](Vec i) {
    llvm::Value* of_row = Offset(sums, i * row_.Index(kPanelColumns * SizeOf(dtype())));
    InRow(first_row + i, [&](StoreResults store) {
      ForVectors(begin, end, kCubeLanes, 1, {}, [&](const Lanes& lanes, Carried none) {
        store(lanes, Load(of_row, dtype(), lanes.Unmasked(), row_.isa()));
        return none;
      });
    });
  });
}

void Panel::Finish(const Carried& sums, Vec first_row, int blocks, Vec column) {
  for (int i = 0; i < std::ssize(sums); i += blocks) {
    InRow(first_row + row_.Index(i / blocks), [&](StoreResults store) {
      for (int j = 0; j < blocks; ++j)
        store({column + row_.Index(j * kCubeLanes), kCubeLanes}, sums[i + j]);
    });
  }
}

bool Panel::HasShortEpilogue() const {
  // Enough for a bias, a residual and Relu.
  constexpr int kMostCost = 12;
  const Routine& routine = row_.routine();
  int cost = 0;
  for (int id = 0; id < std::ssize(routine.exprs); ++id) {
    if (id != routine.Contraction()) cost += routine.CostOf(id);
  }
  return cost <= kMostCost;
}

}  // namespace opkiln::jit
