#include "kernels/jit/cube_tiling.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "kernels/jit/regions.h"

namespace opkiln::jit {
namespace {

// So many rows make up for bringing the right factor into the cache.
constexpr int64_t kMostRows = 144;
// A panel's terms of one call stay in the second cache while the rows go by.
constexpr int64_t kPanelBytes = 256 << 10;
// A narrower tile would spend its time on the rows' addresses, and a smaller one on starting.
constexpr int64_t kLeastRowProducts = 16 << 10;
constexpr int64_t kLeastProducts = 256 << 10;
// A right factor whose terms lie far apart is streamed: a few long runs of memory at a time.
constexpr int64_t kStreams = 16;
constexpr int64_t kStreamColumns = 1024;

// Matrices multiply so fast that only many rows make up for it, while their copy fits the cache.
constexpr int64_t kMostMatrixRows = 256;
constexpr int64_t kMatrixRowsBytes = 512 << 10;
constexpr int64_t kFewTiles = 4;

bool InMatrices(const Launch& launch) { return launch.routine.schedule == Schedule::kMatrixCube; }

int64_t TermsOf(const Launch& launch) { return NumElements(launch.cube->contraction->terms); }

int64_t TermBytesOf(const Launch& launch) {
  return TermsOf(launch) * SizeOf(launch.routine.Factor(0).dtype);
}

bool Streams(const Launch& launch) {
  return launch.cube->batch_rows <= kCubeRows &&
         std::abs(launch.cube->contraction->layout->term_stride) > 4 * kPanelColumns;
}

// Few rows leave little time to fetch the next terms, which then come best in short bursts.
int64_t PanelBytesOf(const Launch& launch) {
  const int64_t rows = launch.cube->batch_rows;
  // A staged panel that few rows read is not worth a trip to the second cache and back.
  if (launch.routine.cube.staging != Staging::kNone && rows <= kMostRows / 2)
    return kPanelBytes / 8;
  return rows > kCubeRows && rows <= kMostRows / 2 ? kPanelBytes / 4 : kPanelBytes;
}

// The least size that cuts `extent` in as few pieces as `most` does, in whole grains.
int64_t Even(int64_t extent, int64_t most, int64_t grain) {
  return std::min(RoundUp(CeilDiv(extent, CeilDiv(extent, most)), grain), extent);
}

// How many terms one call of the code takes: whole runs or windows, unless those are longer.
int64_t ShareOf(const Launch& launch) {
  // Codes are so small that a panel's stay in the cache whole.
  const CubeForm& form = launch.routine.cube;
  if (InMatrices(launch) || (form.codes && form.staging == Staging::kNone)) return TermsOf(launch);
  const Contraction& sum = *launch.cube->contraction;
  const int64_t size = SizeOf(launch.routine.Factor(0).dtype);
  const int64_t wanted = Streams(launch) ? kStreams : PanelBytesOf(launch) / kPanelColumns / size;
  int64_t grain = sum.left_strides.back() == 1 ? sum.terms.back() : 1;
  if (sum.margins) grain = TapsOf(*sum.margins) * kCubeLanes;
  if (2 * grain > 3 * wanted) grain = kCubeLanes;
  return Even(TermsOf(launch), std::max<int64_t>((wanted + grain / 2) / grain, 1) * grain, grain);
}

int64_t SecondCacheBytes() {
  constexpr int64_t kUsual = 1 << 20;
  static const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? bytes : kUsual;
}

// A thread takes the tiles of the same rows one after another. If those rows stay in the second
// cache, beside one panel and the next, only the right factor comes from further away. That is
// worth somewhat fewer rows.
int64_t MostRowsOf(const Launch& launch) {
  if (launch.cube->batch_rows <= kMostRows || launch.whole.columns <= kPanelColumns ||
      launch.cube->contraction->margins) {
    return kMostRows;
  }
  const int64_t row_bytes = TermBytesOf(launch);
  const int64_t panel_bytes = row_bytes * kPanelColumns;
  const int64_t room =
      SecondCacheBytes() * 3 / 4 - panel_bytes - std::min(panel_bytes, kPanelBytes);
  const int64_t rows = room / row_bytes / kCubeRows * kCubeRows;
  return 3 * rows >= 2 * kMostRows ? std::min(rows, kMostRows) : kMostRows;
}

int64_t RowsOfTile(const Launch& launch) {
  const int64_t batch_rows = launch.cube->batch_rows;
  if (InMatrices(launch)) {
    const int64_t rows = kMatrixRowsBytes / TermBytesOf(launch);
    return Even(batch_rows, std::clamp(rows, kMatrixCubeRows, kMostMatrixRows), kMatrixCubeRows);
  }
  // The rows at the margins have less to do, so two tiles of them would be unequal.
  const bool stays_whole = launch.cube->contraction->margins && batch_rows <= 2 * kMostRows &&
                           launch.whole.columns >= kFewTiles * kPanelColumns;
  return stays_whole ? batch_rows : Even(batch_rows, MostRowsOf(launch), kCubeRows);
}

int64_t ColumnsOfTile(const Launch& launch, int64_t rows) {
  const int64_t products = std::max(kLeastRowProducts, kLeastProducts / std::max(rows, kCubeRows));
  int64_t widest =
      std::min(RoundUp(CeilDiv(products, TermsOf(launch)), kPanelColumns), kStreamColumns);
  if (InMatrices(launch)) {
    // Each tile may copy its rows, so only threads that would lack work get narrower ones.
    widest = launch.whole.rows >= kFewTiles * rows ? kStreamColumns : kStreamColumns / kFewTiles;
  }
  if (Streams(launch)) widest = kStreamColumns;
  // One last block shares the columns of a panel.
  if (launch.whole.columns == widest + kCubeLanes) widest += kPanelColumns;
  return Even(launch.whole.columns, widest, kPanelColumns);
}

int64_t ProductBytesPerUnit(const Launch& launch) { return InMatrices(launch) ? 1280 : 320; }

// Of one block of columns.
int64_t EpilogueCost(const Routine& routine) {
  int64_t cost = 0;
  for (int id = 0; id < std::ssize(routine.exprs); ++id) {
    // A block of float64 takes two vectors.
    cost += routine.CostOf(id) * CeilDiv(SizeOf(routine.exprs[id].dtype), 4);
  }
  return cost;
}

int64_t CostOf(const Launch& launch) {
  constexpr int64_t kFetchedBytesPerUnit = 16;
  const int64_t right_bytes = TermBytesOf(launch) * RoundUp(launch.tile.columns, kCubeLanes);
  const int64_t epilogue = EpilogueCost(launch.routine);
  return 1 + right_bytes * launch.tile.rows / ProductBytesPerUnit(launch) +
         right_bytes / kFetchedBytesPerUnit * CeilDiv(launch.tile.rows, launch.cube->batch_rows) +
         launch.tile.rows * CeilDiv(launch.tile.columns, kCubeLanes) * epilogue / 4;
}

}  // namespace

Launch::Size ChooseCubeTile(const Launch& launch) {
  const int64_t batch_rows = launch.cube->batch_rows;
  Launch::Size tile{.rows = RowsOfTile(launch)};
  tile.columns = ColumnsOfTile(launch, tile.rows);
  if (tile.rows == batch_rows && tile.columns == launch.whole.columns) {
    const int64_t products =
        std::max(batch_rows, kCubeRows) * TermsOf(launch) * RoundUp(tile.columns, kPanelColumns);
    const int64_t batches = std::min(kMostRows / batch_rows, kLeastProducts / products);
    tile.rows = std::min(batch_rows * std::max<int64_t>(batches, 1), launch.whole.rows);
  }
  return tile;
}

void SetCubeTile(Launch& launch, const Launch::Size& tile) {
  launch.tile = tile;
  Blocking& blocking = launch.blocking;
  const Routine& routine = launch.routine;
  const int64_t size = SizeOf(routine.Factor(0).dtype);
  blocking.share_bytes = ShareOf(launch) * size;
  FindRegions(*launch.cube, size, blocking);

  const int64_t rows = tile.rows + std::ssize(blocking.regions) * kSpareRows;
  const int64_t sums = blocking.share_bytes < TermBytesOf(launch)
                           ? rows * RoundUp(tile.columns, kPanelColumns)
                           : (InMatrices(launch) ? kMatrixCubeRows : kCubeRows) * kPanelColumns;
  const int64_t address_bytes = rows * std::ssize(launch.operands) * int64_t{sizeof(intptr_t)};
  blocking.sums_offset = RoundUp(address_bytes, kMostLanes);
  blocking.left_offset =
      blocking.sums_offset + sums * SizeOf(routine.exprs[routine.Contraction()].dtype);
  // An odd number of cache lines keeps the rows from sharing cache sets.
  if (InMatrices(launch) || launch.cube->contraction->margins) {
    blocking.left_stride = RoundUp(TermBytesOf(launch), kMatrixRowBytes) | kMatrixRowBytes;
  }
  blocking.staged_offset =
      blocking.left_offset + RoundUp(tile.rows, kMatrixCubeRows) * blocking.left_stride;
  const bool stages = routine.cube.staging != Staging::kNone;
  launch.scratch_line_bytes =
      blocking.staged_offset +
      (stages ? (blocking.share_bytes + kCubeLanes * size) * kPanelColumns : 0);
  launch.tile_cost = CostOf(launch);
  blocking.row_cost = blocking.share_bytes * kPanelColumns / ProductBytesPerUnit(launch) +
                      EpilogueCost(routine) * kPanelColumns / kCubeLanes;
}

}  // namespace opkiln::jit
