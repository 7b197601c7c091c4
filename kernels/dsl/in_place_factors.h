// Finds the tensor behind a right factor that a few rows would otherwise wait for a copy of.
#pragma once

#include "kernels/dsl/value.h"

namespace opkiln::dsl {

// The factors of a sum along `axes`.
struct Factors {
  Value left;
  Value right;
  AxisSet axes;
};

// Gives factors of the same sum, whose result has the same elements in order, but perhaps more
// axes.
//
// An exported decoder repeats its KV cache for each group of heads, and scales it. For one token
// those copies would take longer than attention itself. So this reads the cache through the views
// that repeat it, and where the plan may reorder sums, scales the queries instead.
//
//   before: q[9,1,64] by Reshape(Expand(k[3,1,700,64]) to [9,700,64]) * s
//   after:  (q * s)[3,3,1,64] by k[3,1,700,64]
Factors ReadRightInPlace(Factors factors);

}  // namespace opkiln::dsl
