#include "kernels/passes/regions.h"

#include <algorithm>

namespace opkiln {
namespace {

// A region, and whether each tap of a window is inside for it.
struct Kind {
  Launch::Region region;
  std::vector<bool> is_inside{true};
};

// Each combination of a stretch along each axis.
std::vector<Kind> KindsOf(const Margins& margins) {
  std::vector<Kind> kinds(1);
  for (const Margins::Axis& axis : margins.axes) {
    for (const Kind& outer : std::exchange(kinds, {})) {
      int64_t start = 0;
      for (const Margins::Stretch& stretch : axis.stretches) {
        Kind& kind = kinds.emplace_back(Kind{outer.region, {}});
        kind.region.start.push_back(std::exchange(start, start + stretch.places));
        kind.region.extents.push_back(stretch.places);
        for (const bool so_far : outer.is_inside) {
          for (int64_t tap = 0; tap < axis.taps; ++tap) {
            kind.is_inside.push_back(so_far && tap >= stretch.first_tap && tap < stretch.end_tap);
          }
        }
      }
    }
  }
  return kinds;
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
void Append(TermRun run, int64_t share_bytes, Launch::Region& region) {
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

void FindRegions(Launch::Cube& cube, int64_t size) {
  const Contraction& sum = *cube.contraction;
  std::vector<Kind> kinds = KindsOf(sum.margins.value_or(Margins()));
  cube.places = kinds.back().region.start;
  for (size_t axis = 0; axis < cube.places.size(); ++axis)
    cube.places[axis] += kinds.back().region.extents[axis];
  const std::vector<TermRun> runs = RunsOf(sum, size);
  const int64_t shares = CeilDiv(NumElements(sum.terms) * size, cube.share_bytes);
  cube.regions.clear();
  for (auto& [region, is_inside] : kinds) {
    region.rows = cube.rows_alike / NumElements(cube.places) * NumElements(region.extents);
    for (size_t i = 0; i < runs.size(); ++i) {
      if (is_inside[i % is_inside.size()]) Append(runs[i], cube.share_bytes, region);
    }
    region.shares.resize(shares + 1, std::ssize(region.runs));
    cube.regions.push_back(std::move(region));
  }
}

}  // namespace opkiln
