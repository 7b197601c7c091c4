// The layout in which the cube unit reads its right factor.
#pragma once

#include <cstdint>

#include "kernels/ir/contraction.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"

namespace opkiln {

// Reads a dense array as a matrix of terms by columns, and stores that as
// [blocks of columns, groups of terms, kCubeLanes, group]. Zeros complete the last block.
struct Packing {
  // `sizes` and `strides` are those of the terms' axes, outermost first, and then of the columns.
  // Equal layouts give equal packings, however their axes were cut.
  static Packing Of(const Shape& sizes, const Shape& strides, int64_t group);

  // With this group the array is of bytes, but the sizes and strides count their halves.
  static constexpr int64_t kNibbleTerms = 2 * kByteTerms;
  bool of_nibbles() const { return group == kNibbleTerms; }

  // From one block of columns to the next, and all blocks, in the array's elements.
  int64_t block_stride() const { return NumElements(terms) * kCubeLanes / (of_nibbles() ? 2 : 1); }
  int64_t elements() const { return CeilDiv(columns, kCubeLanes) * block_stride(); }

  // Each copies between the dense array and the packed one, whose elements have `size` bytes.
  void Pack(int size, const Buffer& dense, const Buffer& packed) const;
  void Unpack(int size, const Buffer& packed, const Buffer& dense) const;

  bool operator==(const Packing&) const = default;

  Shape terms;
  Shape term_strides;
  int64_t columns = 1;
  int64_t column_stride = 1;
  // How many neighbouring terms of a column lie side by side. It divides the last size of `terms`.
  int64_t group = 1;
};

}  // namespace opkiln
