#include "kernels/jit/panel.h"

namespace opkiln::jit {

Panel::Panel(Row& row)
    : row_(row),
      sum_(row.routine().exprs[row.routine().Contraction()]),
      arguments_(row.Pointer(row.arguments(), offsetof(RoutineArguments, cube))) {
  if (sum_.operands.size() > 2) is_tame_ = row.Evaluate(sum_.operands[2], row.scalars());
}

llvm::Value* Panel::AddressesOf(Vec row) const {
  const Vec pitch = row_.Index(std::ssize(row_.routine().walks) * int64_t{sizeof(intptr_t)});
  return Offset(Pointer(offsetof(CubeArguments, addresses)), row * pitch);
}

void Panel::Finish(llvm::Value* sums, Vec first_row, int64_t most_rows, Vec begin, Vec end) {
  const std::vector<int> stores = row_.Find(Primitive::kStore);
  const Vec first_block = Field(offsetof(CubeArguments, block));
  const Vec rows = Least(row_.rows() - first_row, row_.Index(most_rows));
  For(row_.Index(0), rows, 1, [&](Vec i) {
    row_.MoveTo(AddressesOf(first_row + i));
    llvm::Value* of_row = Offset(sums, i * row_.Index(kPanelColumns * SizeOf(dtype())));
    const Row::Scope hoisted = row_.Hoist(stores, kCubeLanes);
    ForVectors(begin, end, kCubeLanes, 1, {}, [&](const Lanes& lanes, Carried none) {
      Row::Scope scope{lanes, first_block + (lanes.index >> 4), hoisted.values};
      scope.values[row_.routine().Contraction()] =
          Load(of_row, dtype(), lanes.Unmasked(), row_.isa());
      scope.lanes.index = row_.Index(0);
      for (int id : stores) row_.Evaluate(id, scope);
      return none;
    });
  });
}

}  // namespace opkiln::jit
