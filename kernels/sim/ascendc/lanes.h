// Which bytes of its operands a vector call touches.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/sim/ascendc/core_state.h"

namespace opkiln::sim {

// Lanes of one repeat that are neighbours in every operand.
struct Piece {
  int64_t repeat = 0;
  int64_t lane = 0;
  int64_t count = 0;
};

// The call's own extent, or the one that the core's mask gives it. A call that sets the mask leaves
// it so.
abi::Extent TakeMask(const abi::Extent& extent, VectorMask& mask);

// The extent's pieces, in order. A repeat has `lanes` lanes, and no piece crosses a multiple of
// `cut`. With a `cut` of 0, a call by count is one piece, which goes on past its repeat.
absl::StatusOr<std::vector<Piece>> CutIntoPieces(Site site, absl::string_view call,
                                                 const abi::Extent& extent, int64_t lanes,
                                                 int64_t cut);

// Where the piece starts in an operand whose elements have `bits`, counted in bits.
int64_t BitOffsetOf(const abi::Operand& operand, int64_t bits, const Piece& piece);

}  // namespace opkiln::sim
