#include "kernels/jit/regions.h"

#include <algorithm>

namespace opkiln::jit {
namespace {

// A region, and whether each tap of a window is inside for it.
struct TappedRegion {
  Region region;
  std::vector<bool> is_inside{true};
};

// Each combination of a stretch along each axis.
std::vector<TappedRegion> TappedRegionsOf(const Margins& margins) {
  std::vector<TappedRegion> regions(1);
  for (const Margins::Axis& axis : margins.axes) {
    for (const TappedRegion& outer : std::exchange(regions, {})) {
      int64_t start = 0;
      for (const Margins::Stretch& stretch : axis.stretches) {
        TappedRegion& inner = regions.emplace_back(TappedRegion{outer.region, {}});
        inner.region.start.push_back(std::exchange(start, start + stretch.places));
        inner.region.extents.push_back(stretch.places);
        for (const bool so_far : outer.is_inside) {
          for (int64_t tap = 0; tap < axis.taps; ++tap) {
            inner.is_inside.push_back(so_far && tap >= stretch.first_tap && tap < stretch.end_tap);
          }
        }
      }
    }
  }
  return regions;
}

// All terms, in runs that no margin cuts.
std::vector<TermRun> RunsOf(const Contraction& sum, int64_t size) {
  const int64_t neighbours = sum.left_strides.back() == 1 ? sum.terms.back() : 1;
  const int64_t length = sum.margins ? kCubeLanes : neighbours;
  const int64_t terms = NumElements(sum.terms);
  std::vector<TermRun> runs;
  for (int64_t term = 0; term < terms; term += length) {
    int64_t start = 0;
    int64_t rest = term;
    for (size_t axis = sum.terms.size(); axis-- > 0; rest /= sum.terms[axis]) {
      start += rest % sum.terms[axis] * sum.left_strides[axis];
    }
    runs.push_back({start * size, (start + length) * size, term * size});
  }
  if (!sum.margins) return runs;
  for (TermRun& run : absl::MakeSpan(runs).last(TapsOf(*sum.margins))) {
    run.end = run.begin + sum.margins->last_lanes * size;
  }
  return runs;
}

// Joins the run to the last where it can, and cuts it where a share ends.
void Append(TermRun run, int64_t share_bytes, Region& region) {
  std::vector<TermRun>& runs = region.runs;
  while (run.begin < run.end) {
    while (run.before >= std::ssize(region.shares) * share_bytes)
      region.shares.push_back(std::ssize(runs));
    const int64_t bytes =
        std::min(run.end - run.begin, std::ssize(region.shares) * share_bytes - run.before);
    const bool follows = std::ssize(runs) > region.shares.back() && runs.back().end == run.begin &&
                         runs.back().before - runs.back().begin == run.before - run.begin;
    if (!follows) runs.push_back(run);
    runs.back().end = run.begin += bytes;
    run.before += bytes;
  }
}

}  // namespace

int64_t TapsOf(const Margins& margins) {
  int64_t taps = 1;
  for (const Margins::Axis& axis : margins.axes) taps *= axis.taps;
  return taps;
}

void FindRegions(const LoopNest::Cube& cube, int64_t size, Blocking& blocking) {
  const Contraction& sum = *cube.contraction;
  std::vector<TappedRegion> regions = TappedRegionsOf(sum.margins.value_or(Margins()));
  blocking.places = regions.back().region.start;
  for (size_t axis = 0; axis < blocking.places.size(); ++axis)
    blocking.places[axis] += regions.back().region.extents[axis];
  const std::vector<TermRun> runs = RunsOf(sum, size);
  const int64_t shares = CeilDiv(NumElements(sum.terms) * size, blocking.share_bytes);
  blocking.regions.clear();
  for (auto& [region, is_inside] : regions) {
    region.rows = cube.batch_rows / NumElements(blocking.places) * NumElements(region.extents);
    for (size_t i = 0; i < runs.size(); ++i) {
      if (is_inside[i % is_inside.size()]) Append(runs[i], blocking.share_bytes, region);
    }
    region.shares.resize(shares + 1, std::ssize(region.runs));
    blocking.regions.push_back(std::move(region));
  }
}

}  // namespace opkiln::jit
