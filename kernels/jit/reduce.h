// What the reductions along rows and down columns share.
#pragma once

#include <vector>

#include "kernels/jit/row.h"

namespace opkiln::jit {

// Adds the result of the block from `first` to the pairwise tree of reduction `id`, and gives the
// top of the tree, which after the last block is the whole result. The tree is a stack with one
// entry for each set bit of the count of earlier blocks, so joining follows binary carries.
Vec JoinTree(Row& row, int id, Vec value, Vec first, const ReductionOrder& order,
             absl::FunctionRef<llvm::Value*(Vec)> level, const Lanes& lanes);

// The step after the last of the block from `first`.
Vec BlockEnd(const Row& row, Vec first, const ReductionOrder& order);

// The routine's stores that move along the steps, or those that do not.
std::vector<int> Stores(const Row& row, bool along_steps);

}  // namespace opkiln::jit
