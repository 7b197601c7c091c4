// The memories inside a core.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/sim/findings.h"
#include "kernels/sim/history.h"
#include "kernels/sim/range_set.h"
#include "kernels/sim/site.h"
#include "kernels/soc/soc.h"
#include "kernels/tensor/buffer.h"

namespace opkiln::sim {

enum class Space : uint8_t { kUnified, kL1, kL0A, kL0B, kL0C, kBias };
inline constexpr int kSpaces = static_cast<int>(Space::kBias) + 1;

// "unified buffer", "L0A"
absl::string_view Name(Space space);

// A range of one buffer. It is checked when an instruction uses it.
struct LocalTensor {
  // The first buffers are the whole spaces, in their order. The others are a TQue's or a TBuf's.
  int32_t buffer = -1;
  // Which of the buffer's allocations it came from.
  uint32_t lease = 0;
  // From the start of the buffer.
  int64_t offset = 0;
  int64_t bytes = 0;

  LocalTensor Slice(int64_t from, int64_t size) const {
    return {buffer, lease, offset + from, size};
  }
  LocalTensor First(int64_t size) const { return Slice(0, size); }
};

// All spaces of a core, one after another under one range of addresses. As on the device, a buffer
// is only a name for some of those, so a tensor that overflows reaches into the next buffer. Each
// byte has a mark and a history.
class LocalMemory {
 public:
  struct Allocation {
    Space space = Space::kUnified;
    Range range;
    bool in_use = false;
    uint32_t lease = 0;
    // Where it was last acquired or released.
    Site changed;
  };

  explicit LocalMemory(const Soc& soc);

  // Adds `count` free buffers of whole blocks, and gives the number of the first.
  absl::StatusOr<int> Reserve(Site site, Space space, int64_t count, int64_t bytes);
  // Forgets every buffer, and with them every tensor.
  void ForgetBuffers();
  // Also forgets what happened to the bytes, for the next block.
  void Clear();

  // All of a free buffer, unwritten.
  LocalTensor Acquire(Site site, int buffer);
  void Release(Site site, int buffer);

  // Null for a number that was never given out, or that is forgotten.
  const Allocation* Find(int buffer) const;
  // The addresses of the buffer that has this one, or else of its space.
  const Allocation& Around(int64_t address) const;
  const Allocation& Whole(Space space) const { return spaces_[static_cast<size_t>(space)]; }

  std::byte* data(int64_t address) const { return bytes_.data() + address; }
  absl::Span<const Mark> marks(Range range) const;
  bool IsAll(Range range, Mark mark) const;
  // The caller sets them.
  absl::Span<Mark> NewMarks(Range range);
  History& history() { return history_; }

  // The most that buffers have taken of the unified buffer.
  int64_t peak_bytes() const { return peak_; }

 private:
  const Soc& soc_;
  std::array<Allocation, kSpaces> spaces_;
  std::array<int64_t, kSpaces> reserved_{};
  Buffer bytes_;
  std::unique_ptr<Mark, decltype(&std::free)> marks_;
  // The addresses whose marks may differ from kUnwritten.
  RangeSet marked_;
  History history_;
  std::vector<Allocation> buffers_;
  // Numbers go on counting after ForgetBuffers, so that no old tensor names a new buffer.
  int first_ = kSpaces;
  int64_t peak_ = 0;
};

}  // namespace opkiln::sim
