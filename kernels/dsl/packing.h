// Lays out the factors of a contraction for the cube unit.
#pragma once

#include "kernels/dsl/contraction.h"

namespace opkiln::dsl {

struct PackingOptions {
  // The best that the host has. Factors that do not suit it go to the vector unit's multipliers.
  Multiplier multiplier = Multiplier::kVectors;
  // Whether the right factor outlives the call, so that a packed copy of it can be kept.
  bool right_is_resident = false;
  // Whether the cube is the host's, which can stage a panel.
  bool is_host = false;
};

// Adds the copies and the checks that a logical contraction needs, and then the contraction with
// its layout. The result has `shape`, and the same bits whatever the layout is.
Value PackAndContract(const Contraction& logical, Value left, const Window& left_first, Value right,
                      const Window& right_first, const Shape& shape, const PackingOptions& options);

}  // namespace opkiln::dsl
