#include "kernels/sim/range_set.h"

#include <algorithm>

namespace opkiln::sim {

void RangeSet::Add(Range range) {
  if (range.size() <= 0) return;
  auto* const first = std::ranges::lower_bound(runs_, range.begin, {}, &Range::end);
  auto* const last = std::ranges::upper_bound(runs_, range.end, {}, &Range::begin);
  if (first == last) {
    runs_.insert(first, range);
    return;
  }
  *first = {std::min(first->begin, range.begin), std::max((last - 1)->end, range.end)};
  runs_.erase(first + 1, last);
}

void RangeSet::Remove(Range range) {
  if (range.size() <= 0) return;
  auto* const first = std::ranges::upper_bound(runs_, range.begin, {}, &Range::end);
  auto* const last = std::ranges::lower_bound(runs_, range.end, {}, &Range::begin);
  if (first == last) return;
  const Range before{first->begin, range.begin};
  const Range after{range.end, (last - 1)->end};
  runs_.erase(first, last);
  Add(before);
  Add(after);
}

bool RangeSet::Contains(Range range) const {
  if (range.size() <= 0) return true;
  const auto* const run = std::ranges::lower_bound(runs_, range.end, {}, &Range::end);
  return run != runs_.end() && run->begin <= range.begin;
}

bool RangeSet::Overlaps(Range range) const {
  const auto* const run = std::ranges::upper_bound(runs_, range.begin, {}, &Range::end);
  return run != runs_.end() && run->Overlaps(range);
}

std::vector<Range> RangeSet::Gaps(Range range) const {
  std::vector<Range> gaps;
  for (const auto* run = std::ranges::upper_bound(runs_, range.begin, {}, &Range::end);
       run != runs_.end() && run->begin < range.end; ++run) {
    if (run->begin > range.begin) gaps.push_back({range.begin, run->begin});
    range.begin = run->end;
  }
  if (range.size() > 0) gaps.push_back(range);
  return gaps;
}

}  // namespace opkiln::sim
