#include "kernels/sim/engine/cube_tiling.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/sim/engine/instruction_set.h"

namespace opkiln::sim {
namespace {

constexpr int64_t kMostRows = 8 * kFractalSide;

const Expr& SumOf(const LoopNest& nest) { return nest.routine.exprs[nest.routine.Contraction()]; }

// A board would not have widened 16-bit floats first.
DType FactorDType(const LoopNest& nest) {
  const Expr& sum = SumOf(nest);
  if (TermsAtOnce(nest.routine.Factor(0).dtype) > 1) return DType::kInt8;
  const bool is_widened = sum.dtype == DType::kFloat32 && kHalfFloats.Contains(sum.origin.dtype);
  return is_widened ? sum.origin.dtype : sum.dtype;
}

// The least size that cuts `extent` in as few pieces as `most` does, in whole grains.
int64_t Even(int64_t extent, int64_t most, int64_t grain) {
  return std::min(RoundUp(CeilDiv(extent, CeilDiv(extent, most)), grain), extent);
}

void ChooseTile(const Soc& soc, LoopNest& nest) {
  const int64_t batch_rows = nest.cube->batch_rows;
  // With batches, it matters more that tiles end where the right factor changes.
  const int64_t row_grain = batch_rows == nest.whole.rows ? kFractalSide : 1;
  int64_t rows = kMostRows;
  int64_t columns = soc.l0c_bytes / 2 / SizeOf(SumOf(nest).dtype) / kMostRows;
  while (true) {
    nest.tile = {Even(batch_rows, rows, row_grain), 1,
                 Even(nest.whole.columns, columns, kFractalSide)};
    const int64_t longer = std::max(nest.tile.rows, nest.tile.columns);
    if (nest.tiles() >= soc.cube_cores || longer <= kFractalSide) return;
    (longer == nest.tile.rows ? rows : columns) /= 2;
  }
}

}  // namespace

int64_t FractalTerms(DType dtype) { return kBlockBytes / SizeOf(dtype); }

Script TileForCube(const Soc& soc, LoopNest& nest) {
  ChooseTile(soc, nest);
  Script::Cube cube{.dtype = FactorDType(nest)};
  if (!CubeMultiplies(soc, cube.dtype)) {
    cube.fallback = absl::StrCat(SumOf(nest).origin.op, ": contract of ", Name(cube.dtype));
  }
  const int64_t grain = FractalTerms(cube.dtype);
  const int64_t terms = RoundUp(NumElements(nest.cube->contraction->terms), grain);
  const int64_t left = RoundUp(nest.tile.rows, kFractalSide) * SizeOf(cube.dtype);
  const int64_t right = RoundUp(nest.tile.columns, kFractalSide) * SizeOf(cube.dtype);
  cube.l0_terms = std::min(kL0Bytes / 2 / std::max(left, right) / grain * grain, terms);
  cube.l1_terms =
      std::min(soc.l1_bytes / 2 / (left + right) / cube.l0_terms * cube.l0_terms, terms);
  return {.cores = static_cast<int>(std::min<int64_t>(nest.tiles(), soc.cube_cores)),
          .cube = std::move(cube)};
}

std::array<CubeBuffer, 4> CubeBuffersOf(const LoopNest& nest, const Script::Cube& cube) {
  const int64_t rows = RoundUp(nest.tile.rows, kFractalSide);
  const int64_t columns = RoundUp(nest.tile.columns, kFractalSide);
  const int64_t size = SizeOf(cube.dtype);
  return {{{Space::kL1, (rows + columns) * cube.l1_terms * size},
           {Space::kL0A, rows * cube.l0_terms * size},
           {Space::kL0B, columns * cube.l0_terms * size},
           {Space::kL0C, rows * columns * SizeOf(SumOf(nest).dtype)}}};
}

}  // namespace opkiln::sim
