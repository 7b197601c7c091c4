#include "kernels/sim/local_memory.h"

#include <algorithm>
#include <cstring>

#include "kernels/tensor/shape.h"

namespace opkiln::sim {
namespace {

std::array<LocalMemory::Allocation, kSpaces> SpacesOf(const Soc& soc) {
  constexpr int64_t kBiasBytes = 1024;
  const std::array<int64_t, kSpaces> sizes{
      soc.unified_buffer_bytes, soc.l1_bytes, kL0Bytes, kL0Bytes, soc.l0c_bytes, kBiasBytes};
  std::array<LocalMemory::Allocation, kSpaces> spaces;
  int64_t end = 0;
  for (size_t i = 0; i < spaces.size(); end += sizes[i++]) {
    spaces[i] = {static_cast<Space>(i), {end, end + sizes[i]}, true};
  }
  return spaces;
}

}  // namespace

absl::string_view Name(Space space) {
  constexpr std::array<absl::string_view, kSpaces> kSpaceNames{
      "unified buffer", "L1", "L0A", "L0B", "L0C", "bias table"};
  return kSpaceNames[static_cast<size_t>(space)];
}

// calloc leaves the pages that a kernel never uses untouched.
LocalMemory::LocalMemory(const Soc& soc)
    : soc_(soc),
      spaces_(SpacesOf(soc)),
      bytes_(Buffer::Allocate(spaces_.back().range.end)),
      marks_(static_cast<Mark*>(std::calloc(bytes_.size(), 1)), &std::free) {}

absl::StatusOr<int> LocalMemory::Reserve(Site site, Space space, int64_t count, int64_t bytes) {
  if (count <= 0 || bytes < 0) {
    return Mistake(site, "InitBuffer asks for ", count, " buffers of ", bytes, " bytes");
  }
  const Range whole = Whole(space).range;
  int64_t& used = reserved_[static_cast<size_t>(space)];
  const int64_t size = RoundUp(bytes, kBlockBytes);
  if (used + count * size > whole.size()) {
    return Mistake(site, "InitBuffer needs ", used + count * size, " bytes of ", Name(space), "; ",
                   soc_.name, " has ", whole.size(), ". This call asks for ", count, " x ", size,
                   " bytes, and earlier ones took ", used, ": use smaller tiles");
  }
  const int first = first_ + static_cast<int>(buffers_.size());
  for (int64_t i = 0; i < count; ++i, used += size) {
    buffers_.push_back({space, {whole.begin + used, whole.begin + used + size}});
  }
  if (space == Space::kUnified) peak_ = std::max(peak_, used);
  return first;
}

void LocalMemory::ForgetBuffers() {
  first_ += static_cast<int>(buffers_.size());
  buffers_.clear();
  reserved_ = {};
}

void LocalMemory::Clear() {
  ForgetBuffers();
  for (const Range& run : marked_.runs())
    std::fill_n(marks_.get() + run.begin, run.size(), kUnwritten);
  marked_.Clear();
  history_.Clear();
}

LocalTensor LocalMemory::Acquire(Site site, int buffer) {
  Allocation& allocation = buffers_[buffer - first_];
  allocation.in_use = true;
  allocation.changed = site;
  // Only what has been marked is cleared, so a large buffer costs what the kernel uses of it.
  for (const Range& run : marked_.runs()) {
    const int64_t begin = std::max(run.begin, allocation.range.begin);
    const int64_t end = std::min(run.end, allocation.range.end);
    if (begin < end) std::fill_n(marks_.get() + begin, end - begin, kUnwritten);
  }
  marked_.Remove(allocation.range);
  return {buffer, ++allocation.lease, 0, allocation.range.size()};
}

void LocalMemory::Release(Site site, int buffer) {
  buffers_[buffer - first_].in_use = false;
  buffers_[buffer - first_].changed = site;
}

const LocalMemory::Allocation* LocalMemory::Find(int buffer) const {
  if (buffer >= 0 && buffer < kSpaces) return &spaces_[buffer];
  return buffer >= first_ && buffer - first_ < std::ssize(buffers_) ? &buffers_[buffer - first_]
                                                                    : nullptr;
}

const LocalMemory::Allocation& LocalMemory::Around(int64_t address) const {
  const auto has_it = [&](const Allocation& some) {
    return some.range.begin <= address && address < some.range.end;
  };
  const auto buffer = std::ranges::find_if(buffers_, has_it);
  return buffer != buffers_.end() ? *buffer : *std::ranges::find_if(spaces_, has_it);
}

absl::Span<const Mark> LocalMemory::marks(Range range) const {
  return {marks_.get() + range.begin, static_cast<size_t>(range.size())};
}

bool LocalMemory::IsAll(Range range, Mark mark) const {
  const Mark* const first = marks_.get() + range.begin;
  // If each equals the next, all equal the first.
  return range.size() <= 0 ||
         (*first == mark && std::memcmp(first, first + 1, range.size() - 1) == 0);
}

absl::Span<Mark> LocalMemory::NewMarks(Range range) {
  // Whole kilobytes keep the runs few.
  constexpr int64_t kGrain = 1024;
  marked_.Add({range.begin / kGrain * kGrain, RoundUp(range.end, kGrain)});
  return {marks_.get() + range.begin, static_cast<size_t>(range.size())};
}

}  // namespace opkiln::sim
