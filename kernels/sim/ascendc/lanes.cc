#include "kernels/sim/ascendc/lanes.h"

#include <algorithm>

#include "kernels/sim/cost.h"

namespace opkiln::sim {
namespace {

absl::StatusOr<std::vector<Piece>> PiecesOfCount(Site site, absl::string_view call, int64_t count,
                                                 int64_t lanes, int64_t cut) {
  // More than any core's memory.
  constexpr int64_t kMostElements = 64 << 20;
  if (count < 0 || count > kMostElements) return Mistake(site, call, " has a count of ", count);
  std::vector<Piece> pieces;
  for (int64_t first = 0; first < count; first += pieces.back().count) {
    pieces.push_back(
        {first / lanes, first % lanes, cut == 0 ? count : std::min(cut, count - first)});
  }
  return pieces;
}

}  // namespace

abi::Extent TakeMask(const abi::Extent& extent, VectorMask& mask) {
  if (!extent.by_repeats) {
    if (extent.sets_mask) mask = {};
    return extent;
  }
  if (extent.sets_mask) {
    mask.count = extent.count;
    mask.bits.reset();
    if (extent.lane_bits != nullptr) mask.bits = {extent.lane_bits[0], extent.lane_bits[1]};
  }
  if (mask.counts) return {mask.bits ? static_cast<int64_t>(mask.bits->front()) : mask.count};
  return {mask.count, true, extent.repeats, mask.bits ? mask.bits->data() : nullptr};
}

absl::StatusOr<std::vector<Piece>> CutIntoPieces(Site site, absl::string_view call,
                                                 const abi::Extent& extent, int64_t lanes,
                                                 int64_t cut) {
  if (!extent.by_repeats) return PiecesOfCount(site, call, extent.count, lanes, cut);
  if (extent.repeats < 0 || extent.repeats > kMostRepeats) {
    return Mistake(site, call, " has ", extent.repeats,
                   " repeats, and an instruction takes from 0 to ", kMostRepeats);
  }
  if (extent.lane_bits == nullptr && (extent.count < 0 || extent.count > lanes)) {
    return Mistake(site, call, " has a mask of ", extent.count, ", and a repeat of this dtype has ",
                   lanes, " lanes");
  }
  const auto is_active = [&](int64_t lane) {
    if (extent.lane_bits == nullptr) return lane < extent.count;
    return lane < 128 && (extent.lane_bits[lane / 64] >> (lane % 64) & 1) != 0;
  };
  std::vector<Piece> runs;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    if (!is_active(lane)) continue;
    if (lane % (cut == 0 ? lanes : cut) == 0 || !is_active(lane - 1))
      runs.push_back({.lane = lane});
    ++runs.back().count;
  }
  std::vector<Piece> pieces;
  for (int64_t repeat = 0; repeat < extent.repeats; ++repeat) {
    for (const Piece& run : runs) pieces.push_back({repeat, run.lane, run.count});
  }
  return pieces;
}

int64_t BitOffsetOf(const abi::Operand& operand, int64_t bits, const Piece& piece) {
  constexpr int64_t kBlockBits = 8 * kBlockBytes;
  const int64_t bit = piece.lane * bits;
  const int64_t block =
      piece.repeat * operand.repeat_stride + bit / kBlockBits * operand.block_stride;
  return block * kBlockBits + bit % kBlockBits;
}

}  // namespace opkiln::sim
