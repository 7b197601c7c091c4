#include "kernels/jit/reduce.h"

#include <bit>

namespace opkiln::jit {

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

std::vector<int> Stores(const Row& row, bool along_steps) {
  std::vector<int> stores = row.Find(Primitive::kStore);
  std::erase_if(stores, [&](int id) { return row.movement(id).along_steps != along_steps; });
  return stores;
}

}  // namespace opkiln::jit
