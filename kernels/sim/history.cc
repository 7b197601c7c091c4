#include "kernels/sim/history.h"

#include <algorithm>

namespace opkiln::sim {

void History::Uses::Add(const Access& access) {
  if (access.mode == Access::Mode::kWrite) {
    write = access;
    since.clear();
    return;
  }
  // More than the cores of any SoC. The blocks beyond those race with a later write in any case.
  constexpr size_t kMostKept = 160;
  auto* const same = std::ranges::find_if(since, [&](const Access& other) {
    return other.core == access.core && other.pipe == access.pipe && other.mode == access.mode;
  });
  if (same != since.end()) {
    *same = access;
  } else if (since.size() < kMostKept) {
    since.push_back(access);
  } else {
    since.back() = access;
  }
}

void History::ForConflicts(Range range, Access::Mode mode, Visitor visit) const {
  for (auto next = segments_.upper_bound(range.begin);
       next != segments_.end() && next->second.begin < range.end; ++next) {
    const auto& [begin, uses] = next->second;
    const Range shared{std::max(begin, range.begin), std::min(next->first, range.end)};
    bool follows_others = false;
    for (const Access& other : uses.since) {
      if (other.mode == mode) continue;
      visit(other, shared);
      follows_others = true;
    }
    // Those others were checked against the write.
    if (uses.write && !follows_others) visit(*uses.write, shared);
  }
}

void History::ForWrites(Range range, Visitor visit) const {
  for (auto next = segments_.upper_bound(range.begin);
       next != segments_.end() && next->second.begin < range.end; ++next) {
    const auto& [begin, uses] = next->second;
    const Range shared{std::max(begin, range.begin), std::min(next->first, range.end)};
    const auto* const atomic = std::ranges::find(uses.since, Access::Mode::kAtomic, &Access::mode);
    if (atomic != uses.since.end()) {
      visit(*atomic, shared);
    } else if (uses.write) {
      visit(*uses.write, shared);
    }
  }
}

History::Segments::iterator History::CutAt(int64_t at) {
  const auto next = segments_.upper_bound(at);
  if (next == segments_.end() || next->second.begin >= at) return next;
  Segment before = next->second;
  next->second.begin = at;
  return std::next(segments_.emplace_hint(next, at, std::move(before)));
}

void History::Add(Range range, const Access& access) {
  if (range.size() <= 0) return;
  // Most instructions use a whole tensor, as the one before them did.
  if (const auto same = segments_.find(range.end);
      same != segments_.end() && same->second.begin == range.begin) {
    same->second.uses.Add(access);
    return;
  }
  CutAt(range.end);
  auto next = CutAt(range.begin);
  const auto join_with_previous = [&] {
    if (next == segments_.begin() || next == segments_.end()) return;
    const auto previous = std::prev(next);
    if (previous->first != next->second.begin || previous->second.uses != next->second.uses) return;
    next->second.begin = previous->second.begin;
    next = segments_.erase(previous);
  };
  for (int64_t at = range.begin; at < range.end; at = (next++)->first) {
    if (next == segments_.end() || next->second.begin > at) {
      const int64_t end =
          next == segments_.end() ? range.end : std::min(range.end, next->second.begin);
      next = segments_.emplace_hint(next, end, Segment{at});
    }
    next->second.uses.Add(access);
    join_with_previous();
  }
  join_with_previous();
}

}  // namespace opkiln::sim
