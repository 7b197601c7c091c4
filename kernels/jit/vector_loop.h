// The innermost loop of a map, or of a pass of a reduction.
#pragma once

#include <vector>

#include "kernels/jit/row.h"

namespace opkiln::jit {

// Its turns take *wide* vectors, of several registers. Their instructions alternate, which hides
// the latency of a long formula, and narrow results are packed into whole registers. What is left
// over takes plain vectors under a mask, so a wide loop costs short rows nothing.
class VectorLoop {
 public:
  // `turn` counts the vectors of an unrolled loop.
  using Body = absl::FunctionRef<Carried(Row::Scope&, int turn, Carried)>;

  // Evaluates what `roots` need that is the same over the whole row. A plain vector has `lanes`.
  VectorLoop(Row& row, std::vector<int> roots, int lanes);

  // Whether a turn has so little to do that memory sets its pace.
  bool is_cheap() const { return is_cheap_; }

  // Covers the indices from `begin` to `end` in order.
  Carried Cover(Vec begin, Vec end, const Carried& carried, Body body) const;

  // Evaluates the roots, which are stores, at the indices up to `end`, each time after `prepare`.
  // In a long row, the first store's wide vectors start on cache lines.
  void StoreAll(Vec end, absl::FunctionRef<void(Row::Scope&, int turn)> prepare) const;

 private:
  Row& row_;
  std::vector<int> roots_;
  int lanes_;
  int wide_lanes_;
  int unroll_;
  bool is_cheap_;
  Row::Scope plain_;
  Row::Scope wide_;
};

}  // namespace opkiln::jit
