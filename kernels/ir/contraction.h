// Sums of products, which run on the cube unit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/tensor/shape.h"

namespace opkiln {

// The columns of a result go in blocks of this many.
inline constexpr int64_t kCubeLanes = 16;

// What a host has for products of narrow factors. It decides how they are laid out.
enum class Multiplier : uint8_t {
  kVectors,
  // AVX2's instruction that adds two products of bytes in 16 bits, which is exact for weights from
  // −64 to 64.
  kShortSums,
  // An instruction for two products of bfloat16 in each lane, which equals two fused multiply-adds
  // unless a number is subnormal.
  kPairs,
  // Intel's AMX, for bfloat16 and bytes. It flushes subnormals too, and adds in an order of its
  // own.
  kMatrices,
};

// A row of one of its matrices has this many bytes of terms.
inline constexpr int64_t kMatrixRowBytes = 64;

// Narrow factors take their terms a 32-bit word at a time. uint8 by int8 gives int32. A left factor
// of bfloat16 gives float32. For
// pairs and matrices the right factor is uint32: its earliest term is the highest for pairs, and
// the lowest for matrices.
inline constexpr int64_t kByteTerms = 4;
inline int64_t TermsAtOnce(DType left) {
  return left == DType::kUint8 || left == DType::kBfloat16 ? kByteTerms / SizeOf(left) : 1;
}

// The terms of a convolution that lie outside its blocked images. They count as zeros, and are not
// read. The rows go over the images, and then over the places along each axis. The terms go over
// the blocks, the taps along each axis, and the lanes.
//
// Zero times a weight is only nothing if that is finite.
struct Margins {
  // Neighbouring places that have the same taps inside: at least one.
  struct Stretch {
    int64_t places = 0;
    int64_t first_tap = 0;
    int64_t end_tap = 0;
  };
  struct Axis {
    int64_t taps = 0;
    std::vector<Stretch> stretches;
  };

  std::vector<Axis> axes;
  // The channels of the last block. The right factor is zero in its other lanes.
  int64_t last_lanes = kCubeLanes;
  // Likewise the filters of the last block of columns.
  int64_t last_columns = kCubeLanes;
};

// The roles of a contraction's operands after its two factors.
enum class Extra : uint8_t {
  // Whether all weights are finite, where some taps lie in the margins.
  kIsFinite,
  // Whether the multiplier is exact for these factors: no weight is too large for short sums, or no
  // partial sum of bfloat16 can be subnormal.
  kIsExact,
  // Those of the right factor's codes. They are packed as it is, with a term for each block.
  kScales,
  kZeros,
  // For each row, an int32 count of terms past which all products are zero, since a mask hides
  // those keys. A chain leaves them out of its scores and its softmax too.
  kReach,
};

// A right factor of small integers, each of which stands for (code - zero) * scale. A column's
// codes fill each word from its lowest bit.
struct Codes {
  int TermsInWord() const { return 32 / bits; }

  int bits = 8;
  bool is_signed = false;
  // Unless there is an operand for the zeros.
  int zero = 0;
  // A weight is rounded to this.
  DType dtype = DType::kFloat32;
};

// What the code does to a panel of the right factor before the rows go by. The copy is float32.
enum class Staging : uint8_t {
  kNone,
  // It decodes or widens the panel once, where many rows would each do that in registers.
  kDecoded,
  // It transposes a panel whose terms are neighbours, which few rows read once.
  kTurned,
};

// The part of a contraction that its machine code depends on.
struct CubeForm {
  // The position of that operand, if it has one.
  std::optional<size_t> Find(Extra extra) const {
    const auto* const found = std::ranges::find(extras, extra);
    return found == extras.end() ? std::nullopt : std::optional(2 + (found - extras.begin()));
  }

  absl::InlinedVector<Extra, 4> extras;
  std::optional<Codes> codes;
  Staging staging = Staging::kNone;
};

// How a sum walks its two factors, from the first terms that its operands locate. Strides count
// elements. The last axis of the result holds its columns, and the left factor is the same along
// that axis.
//
// Until the Pack pass a contraction is logical: its factors are views with any strides, unless the
// right one is packed already. Pack gives it a layout that the cube unit can run.
//
// But for matrices, a sum is one chain of fused multiply-adds from zero, in the order of its terms.
// So it is the same however it is blocked, and whatever rows are beside it.
struct Contraction {
  // The right factor has, in each block of columns, a term's columns side by side; or of bytes,
  // each column's four terms. Its terms are evenly spaced.
  struct Layout {
    int64_t term_stride = 0;
    int64_t block_stride = 0;
    // For matrices, zeros fill up the right factor's terms to whole rows.
    Multiplier multiplier = Multiplier::kVectors;
  };

  // The sizes of the summed axes, outermost first. There is at least one, and none is 0.
  Shape terms;
  Shape left_strides;
  // Empty once there is a layout.
  Shape right_strides;
  std::optional<Margins> margins;
  std::optional<Layout> layout;
  CubeForm form;
  // If the right factor was packed before the Pack pass, the stride of its blocks.
  std::optional<int64_t> packed_block_stride;
  // Each scale and zero serves 2^this terms, and their blocks of columns are so far apart.
  int scale_shift = 0;
  int64_t scale_block_stride = 0;
  // Beside a reach: the node of the softmax. Any other node's sums must not be cut short.
  int softmax_node = 0;
  // False if the right factor is so much larger than its weights that each call makes it anew.
  bool keeps_right = true;
};

}  // namespace opkiln
