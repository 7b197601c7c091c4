#include "kernels/sim/ascendc/data_caches.h"

#include <algorithm>

namespace opkiln::sim {

// The part of an access that lies in one line.
struct DataCaches::Use {
  bool reads() const { return access.mode == Access::Mode::kRead; }
  bool is_scalar() const { return access.pipe == Pipe::kScalar; }
  Range whole() const { return {line * kLineBytes, (line + 1) * kLineBytes}; }
  Range bytes() const {
    return {std::max(range.begin, whole().begin), std::min(range.end, whole().end)};
  }
  uint64_t mask() const {
    return ~uint64_t{0} >> (kLineBytes - bytes().size()) << (bytes().begin % kLineBytes);
  }

  // An access of another core that is not ordered is a race, and is reported as one.
  bool Follows(const Access& other) const {
    return other.core == access.core || core.HasEnded(other, access.pipe);
  }
  std::string Who(const Access& other) const {
    const bool is_elsewhere = other.core != access.core;
    return absl::StrCat(other.call, is_elsewhere ? " on " + core.grid().NameOf(other.core) : "",
                        other.site.At());
  }
  template <typename... Parts>
  void Report(Finding::Kind kind, const Access& other, const Parts&... text) const {
    core.findings().Report(core.Found(kind, absl::StrCat(access.call, other.site.At()), access.call,
                                      reads() ? " reads " : " writes ", describe(bytes()),
                                      text...));
  }
  void ReportSharedLine(const Access& other) const {
    Report(Finding::Kind::kCacheLine, other, ", in a cache line that ", Who(other),
           " also writes. The scalar pipe writes back whole lines of ", kLineBytes,
           " bytes, so one of the two is lost");
  }

  Core& core;
  const Access& access;
  Range range;
  Describe describe;
  int64_t line = 0;
};

void DataCaches::Note(Core& core, const Access& access, Range range, const History& history,
                      Describe describe) {
  Use use{core, access, range, describe};
  const int64_t first = range.begin / kLineBytes;
  const int64_t last = (range.end - 1) / kLineBytes;
  for (int64_t line = first; use.is_scalar() && line <= last; ++line) lines_[line];
  for (auto next = lines_.lower_bound(first); next != lines_.end() && next->first <= last; ++next) {
    use.line = next->first;
    for (Copy& copy : next->second) {
      if (use.is_scalar() && copy.core == access.core) continue;
      CheckAgainst(use, copy);
      if (use.reads()) continue;
      copy.stale |= use.mask();
      copy.overwrite = access;
    }
    if (use.is_scalar()) UseOwnCopy(use, next->second, history);
  }
}

void DataCaches::CheckAgainst(const Use& use, const Copy& copy) {
  const bool shares_bytes = (copy.dirty & use.mask()) != 0;
  if (copy.dirty == 0 || (shares_bytes && !use.Follows(copy.store))) return;
  if (!use.reads()) {
    use.ReportSharedLine(copy.store);
  } else if (shares_bytes) {
    use.Report(Finding::Kind::kStaleCache, copy.store, ", which ", use.Who(copy.store),
               " has stored only in its core's cache. DataCacheCleanAndInvalid there would write"
               " them back");
  }
}

void DataCaches::CheckNeighbours(const Use& use, const History& history) {
  history.ForWrites(use.whole(), [&](const Access& other, Range bytes) {
    const bool is_apart = bytes.end <= use.range.begin || use.range.end <= bytes.begin;
    if (is_apart && !use.Follows(other)) use.ReportSharedLine(other);
  });
}

void DataCaches::UseOwnCopy(const Use& use, Copies& copies, const History& history) {
  auto* own = std::ranges::find(copies, use.access.core, &Copy::core);
  if (own == copies.end()) {
    own = &copies.emplace_back(Copy{use.access.core});
    lines_of_core_[use.access.core].push_back(use.line);
  }
  // A store writes back the line's other bytes too.
  const uint64_t stale = own->stale & (use.reads() ? use.mask() : ~use.mask());
  if (stale != 0 && use.Follows(own->overwrite)) {
    use.Report(Finding::Kind::kStaleCache, own->overwrite,
               " through a cache line that this core loaded before ", use.Who(own->overwrite),
               " wrote to it. DataCacheCleanAndInvalid would drop the line");
  }
  if (use.reads()) return;
  if (own->dirty == 0) CheckNeighbours(use, history);
  own->dirty |= use.mask();
  own->stale &= ~use.mask();
  own->store = use.access;
  // The first few stores stand for those of any further cores.
  constexpr size_t kMostCopies = 128;
  if (copies.size() > kMostCopies) copies.erase(copies.begin() + kMostCopies / 2);
}

void DataCaches::Clean(int core, int64_t byte) { Drop(core, byte / kLineBytes, false); }

void DataCaches::CleanAll(int core, bool keeps_stores) {
  const auto held = lines_of_core_.extract(core);
  if (held.empty()) return;
  for (const int64_t line : held.mapped()) Drop(core, line, keeps_stores);
}

void DataCaches::Drop(int core, int64_t line, bool keeps_stores) {
  const auto found = lines_.find(line);
  if (found == lines_.end()) return;
  Copies& copies = found->second;
  auto* const own = std::ranges::find(copies, core, &Copy::core);
  if (own != copies.end() && (own->dirty == 0 || !keeps_stores)) copies.erase(own);
  if (copies.empty()) lines_.erase(found);
}

}  // namespace opkiln::sim
