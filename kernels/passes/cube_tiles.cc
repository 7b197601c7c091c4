#include "kernels/passes/cube_tiles.h"

#include <algorithm>
#include <cstdlib>

namespace opkiln {
namespace {

// So many rows make up for bringing the right factor into the cache.
constexpr int64_t kMostRows = 144;
// A panel's terms of one call stay in the second cache while the rows go by.
constexpr int64_t kPanelBytes = 256 << 10;
// Narrow tiles would spend their time on the rows' addresses.
constexpr int64_t kLeastProducts = 2 << 20;
// A right factor whose terms lie far apart is streamed: a few long runs of memory at a time.
constexpr int64_t kStreams = 16;
constexpr int64_t kStreamColumns = 1024;

// Matrices multiply so fast that only many rows make up for it, while their copy fits the cache.
constexpr int64_t kMostMatrixRows = 256;
constexpr int64_t kMatrixRowsBytes = 512 << 10;

bool InMatrices(const Launch& launch) { return launch.routine.schedule == Schedule::kMatrixCube; }

int64_t TermsOf(const Launch& launch) { return NumElements(launch.cube->contraction->terms); }

int64_t TermBytesOf(const Launch& launch) {
  return TermsOf(launch) * SizeOf(launch.routine.Factor(0).dtype);
}

bool Streams(const Launch& launch) {
  return launch.cube->rows_alike <= kCubeRows &&
         std::abs(launch.cube->contraction->right_stride) > 4 * kPanelColumns;
}

// The least size that cuts `extent` in as few pieces as `most` does, in whole grains.
int64_t Even(int64_t extent, int64_t most, int64_t grain) {
  return std::min(RoundUp(CeilDiv(extent, CeilDiv(extent, most)), grain), extent);
}

// Runs of at most `longest` terms.
std::vector<TermRun> RunsOf(const Contraction& sum, int64_t size, int64_t longest) {
  const bool is_contiguous = sum.left_strides.back() == 1;
  const int64_t length = is_contiguous ? sum.terms.back() : 1;
  const int64_t step = Even(length, longest, kCubeLanes);
  std::vector<TermRun> runs;
  for (int64_t term = 0; term < NumElements(sum.terms); term += length) {
    int64_t start = 0;
    int64_t rest = term;
    for (size_t axis = sum.terms.size(); axis-- > 0; rest /= sum.terms[axis]) {
      start += rest % sum.terms[axis] * sum.left_strides[axis];
    }
    for (int64_t first = 0; first < length; first += step) {
      runs.push_back({(start + first) * size, (start + std::min(first + step, length)) * size});
    }
  }
  return runs;
}

int64_t CostOf(const Launch& launch) {
  const int64_t product_bytes_per_unit = InMatrices(launch) ? 1280 : 320;
  constexpr int64_t kFetchedBytesPerUnit = 16;
  const Routine& routine = launch.routine;
  const int64_t right_bytes = TermBytesOf(launch) * RoundUp(launch.tile.columns, kCubeLanes);
  int64_t epilogue = 0;
  for (int id = 0; id < std::ssize(routine.exprs); ++id) epilogue += routine.CostOf(id);
  return 1 + right_bytes * launch.tile.rows / product_bytes_per_unit +
         right_bytes / kFetchedBytesPerUnit * CeilDiv(launch.tile.rows, launch.cube->rows_alike) +
         launch.tile.rows * CeilDiv(launch.tile.columns, kCubeLanes) * epilogue / 4;
}

}  // namespace

Launch::Size ChooseCubeTile(const Launch& launch) {
  const int64_t alike = launch.cube->rows_alike;
  const int64_t panel_products = TermsOf(launch) * kPanelColumns;
  Launch::Size tile{.rows = Even(alike, kMostRows, kCubeRows)};
  if (InMatrices(launch)) {
    const int64_t rows = kMatrixRowsBytes / TermBytesOf(launch);
    tile.rows = Even(alike, std::clamp(rows, kMatrixCubeRows, kMostMatrixRows), kMatrixCubeRows);
  }
  const int64_t panels = CeilDiv(kLeastProducts, std::max(tile.rows, kCubeRows) * panel_products);
  const int64_t widest =
      Streams(launch) || InMatrices(launch) ? kStreamColumns : panels * kPanelColumns;
  tile.columns = Even(launch.whole.columns, std::min(widest, kStreamColumns), kPanelColumns);
  if (tile.rows == alike && tile.columns == launch.whole.columns) {
    const int64_t batches =
        std::min(kMostRows / alike, panels / CeilDiv(tile.columns, kPanelColumns));
    tile.rows = std::min(alike * std::max<int64_t>(batches, 1), launch.whole.rows);
  }
  return tile;
}

void SetCubeTile(Launch& launch, const Launch::Size& tile) {
  launch.tile = tile;
  Launch::Cube& cube = *launch.cube;
  const Routine& routine = launch.routine;
  const DType left = routine.Factor(0).dtype;
  int64_t at_once = Streams(launch) ? kStreams : kPanelBytes / kPanelColumns / SizeOf(left);
  if (InMatrices(launch)) at_once = TermsOf(launch);
  cube.runs = RunsOf(*cube.contraction, SizeOf(left), at_once);
  const int64_t run_terms = (cube.runs[0].end - cube.runs[0].begin) / SizeOf(left);
  const int64_t most_runs = (at_once + run_terms / 2) / run_terms;
  cube.runs_at_once = Even(std::ssize(cube.runs), most_runs, 1);

  const int64_t rows = tile.rows + kSpareRows;
  const int64_t sums = cube.runs_at_once < std::ssize(cube.runs)
                           ? rows * RoundUp(tile.columns, kPanelColumns)
                           : (InMatrices(launch) ? kMatrixCubeRows : kCubeRows) * kPanelColumns;
  const int64_t address_bytes = rows * std::ssize(launch.operands) * int64_t{sizeof(intptr_t)};
  cube.sums_offset = RoundUp(address_bytes, kMostLanes);
  cube.left_offset = cube.sums_offset + sums * SizeOf(routine.exprs[routine.Contraction()].dtype);
  // An odd number of cache lines keeps the rows from sharing cache sets.
  if (InMatrices(launch)) {
    cube.left_stride = RoundUp(TermBytesOf(launch), kMatrixRowBytes) | kMatrixRowBytes;
  }
  launch.scratch_line_bytes =
      cube.left_offset + RoundUp(tile.rows, kMatrixCubeRows) * cube.left_stride;
  launch.tile_cost = CostOf(launch);
}

}  // namespace opkiln
