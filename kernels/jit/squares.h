// Transposes squares of elements in registers.
#pragma once

#include "kernels/jit/loops.h"

namespace opkiln::jit {

// Takes turns between the lower or the upper halves of each group of `side` lanes.
inline Vec Interleave(Vec a, Vec b, int side, bool upper) {
  llvm::SmallVector<int> picks;
  for (int lane = 0; lane < a.lanes(); ++lane) {
    const int within = lane % side;
    picks.push_back(lane - within + (upper ? side / 2 : 0) + within / 2 + within % 2 * a.lanes());
  }
  return a.Shuffle(b, picks);
}

// Transposes each square that the vectors' groups of lanes form.
inline Carried TurnSquares(Carried vectors) {
  const int side = static_cast<int>(vectors.size());
  for (int done = 1; done < side; done *= 2) {
    Carried next;
    for (int i = 0; i < side; ++i) {
      next.push_back(Interleave(vectors[i / 2], vectors[i / 2 + side / 2], side, i % 2 == 1));
    }
    vectors = next;
  }
  return vectors;
}

}  // namespace opkiln::jit
