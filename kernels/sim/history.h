#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/btree_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "kernels/sim/clock.h"
#include "kernels/sim/findings.h"
#include "kernels/sim/range_set.h"
#include "kernels/sim/site.h"

namespace opkiln::sim {

// One instruction's use of some bytes.
struct Access {
  enum class Mode : uint8_t { kRead, kWrite, kAtomic };

  bool operator==(const Access&) const = default;

  Site site;
  const char* call = "";
  int32_t core = 0;
  Epoch epoch = 0;
  Pipe pipe = Pipe::kScalar;
  Mode mode = Mode::kRead;
  // For a write to device memory: what is known of the values.
  Mark mark = kWritten;
  // Whether it only puts back what its core has read there, as around a ragged row.
  bool writes_back = false;
};

// For each range of a memory: its last write, and the reads or atomic writes since. Those are all
// that a new access can race with, as in the FastTrack race detector. Its size grows with the
// ranges that differ, and not with their bytes.
class History {
 public:
  using Visitor = absl::FunctionRef<void(const Access&, Range)>;

  // Visits each earlier access that one of `mode` must come after, with the bytes that they share.
  void ForConflicts(Range range, Access::Mode mode, Visitor visit) const;
  // Visits what gave each part its value, in order. Parts that nothing has written are left out.
  void ForWrites(Range range, Visitor visit) const;

  void Add(Range range, const Access& access);
  void Clear() { segments_.clear(); }

 private:
  struct Uses {
    bool operator==(const Uses&) const = default;
    void Add(const Access& access);

    std::optional<Access> write;
    absl::InlinedVector<Access, 1> since;
  };
  struct Segment {
    int64_t begin = 0;
    Uses uses;
  };

  // By their ends. No two overlap. A cut joins the neighbours that have the same uses.
  using Segments = absl::btree_map<int64_t, Segment>;

  // Gives the first segment past `at`, having cut the one that spans it.
  Segments::iterator CutAt(int64_t at);

  Segments segments_;
};

}  // namespace opkiln::sim
