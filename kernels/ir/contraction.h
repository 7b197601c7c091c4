// Sums of products, which run on the cube unit.
#pragma once

#include <cstdint>

#include "kernels/tensor/shape.h"

namespace opkiln {

// The columns of a result go in blocks of this many.
inline constexpr int64_t kCubeLanes = 16;

// Narrow factors take their terms a 32-bit word at a time. uint8 by int8 gives int32. A left factor
// of bfloat16 gives float32: the right one is uint32, with the earlier of two terms in its upper
// half, and a third operand says that no partial sum can be subnormal.
inline constexpr int64_t kByteTerms = 4;
inline int64_t TermsAtOnce(DType left) {
  return left == DType::kUint8 || left == DType::kBfloat16 ? kByteTerms / SizeOf(left) : 1;
}

// How a sum walks its two factors, from the first term that its operands locate. Strides count
// elements.
//
// The last axis of the result holds its columns. The left factor is the same along it. The right
// one has, in each block, a term's columns side by side; or of bytes, each column's four terms.
//
// A sum is one chain of fused multiply-adds from zero, in the order of its terms. So it is the same
// however it is blocked, and whatever rows are beside it.
struct Contraction {
  // The sizes of the summed axes, outermost first. There is at least one, and none is 0.
  Shape terms;
  Shape left_strides;
  // The right factor's terms are evenly spaced.
  int64_t right_stride = 0;
  int64_t block_stride = 0;
};

}  // namespace opkiln
