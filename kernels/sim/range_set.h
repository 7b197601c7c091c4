#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace opkiln::sim {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool Overlaps(const Range& other) const { return begin < other.end && other.begin < end; }
  bool operator==(const Range&) const = default;
};

// A set of bytes or cycles, kept as sorted runs so that its cost does not grow with their length.
class RangeSet {
 public:
  void Add(Range range);
  void Remove(Range range);
  void Clear() { runs_.clear(); }

  absl::Span<const Range> runs() const { return runs_; }
  bool Contains(Range range) const;
  bool Overlaps(Range range) const;
  // The parts of `range` that it lacks, in order.
  std::vector<Range> Gaps(Range range) const;

 private:
  // No two touch.
  absl::InlinedVector<Range, 2> runs_;
};

}  // namespace opkiln::sim
