// Sums of products over arrays, in the order that ir/contraction.h defines.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/ir/contraction.h"

namespace opkiln::eval {

// Rows go in groups of this many, so `left` and `sums` need room for the last one.
inline constexpr int64_t kRowsAtOnce = 4;

// Dense matrices of one dtype, of at least 32 bits.
struct Factors {
  DType dtype;
  const std::byte* left;   // rows × terms
  const std::byte* right;  // terms × kCubeLanes
  int64_t rows;
  int64_t terms;
};

// Continues each of the rows × kCubeLanes sums.
void AddProducts(const Factors& factors, std::byte* sums);

}  // namespace opkiln::eval
