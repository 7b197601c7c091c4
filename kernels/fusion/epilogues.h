// Which stages a contraction's kernel computes before it stores.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "kernels/ir/program.h"

namespace opkiln {

// What needs a stage, of all that the outputs need.
struct Use {
  // The stages that have it as an operand, once for each time.
  absl::InlinedVector<int, 4> readers;
  int pieces = 0;
  // It is a result, or the start of a scatter.
  bool is_whole = false;
  // A view or the like reads it.
  bool in_memory = false;

  bool is_only_an_operand() const { return pieces == 0 && !is_whole && !in_memory; }
  bool is_only_a_piece() const { return pieces == 1 && !is_whole && !in_memory && readers.empty(); }
};
using Uses = std::vector<Use>;

Uses UsesOf(const Program& program);

// Each contraction, by the last stage of its epilogue. That is the furthest one that all uses of
// the sum lead to through elementwise stages of its shape, so the sum is never needed again.
using Epilogues = absl::flat_hash_map<int, int>;

Epilogues FindEpilogues(const Program& program, const Uses& uses);

}  // namespace opkiln
