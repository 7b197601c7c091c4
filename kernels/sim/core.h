#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/sim/cost.h"
#include "kernels/sim/instruction.h"
#include "kernels/sim/site.h"
#include "kernels/sim/trace.h"
#include "kernels/sim/unified_buffer.h"

namespace opkiln::sim {

// One core, while it runs one block of a launch. Instructions take effect in the order of issue,
// and only their times overlap: each starts once its pipe is free, its sources are written, and
// its results are no longer read or written. The scalar pipe issues the others' instructions, so
// none starts before an earlier scalar one has ended.
//
// Every failure is a Mistake at the current site.
class Core {
 public:
  struct Place {
    int block = 0;
    int blocks = 1;
    int core = 0;
    int64_t start_cycle = 0;
  };

  // Chip::Launch makes cores. `trace` may be null.
  Core(const Soc& soc, Place place, const CostModel& cost, UnifiedBuffer& buffer, Trace* trace);

  // Checks that its tensors are live, in range, written if they are sources, and aligned unless it
  // is scalar. Marks its results as written, and schedules it.
  absl::Status Issue(const Instruction& instruction);

  // The three steps of Issue, for an instruction that touches many separate pieces.
  absl::Status CheckAligned(const Instruction& instruction) const;
  absl::Status Access(const Instruction& instruction) { return buffer_.Access(site_, instruction); }
  void Schedule(const Instruction& instruction);

  // A cube core has no unified buffer. This names one of its own buffers, for Schedule alone.
  LocalTensor CubeBuffer(int number) const { return {.buffer = first_buffer_ + number}; }

  // No later instruction starts before every earlier one has ended.
  void Barrier() { issued_ = end_cycle(); }

  // The bytes of a tensor that has passed Issue.
  std::byte* data(const LocalTensor& tensor) const { return buffer_.data(tensor); }

  // The line that the next calls come from, for mistakes and the trace.
  void set_site(Site site) { site_ = site; }
  Site site() const { return site_; }

  const Soc& soc() const { return soc_; }
  const CostModel& cost() const { return cost_; }
  UnifiedBuffer& buffer() const { return buffer_; }
  int block() const { return place_.block; }
  int blocks() const { return place_.blocks; }
  int64_t end_cycle() const;
  const std::array<int64_t, kPipes.size()>& busy_cycles() const { return busy_; }

 private:
  // When a buffer's last write ends, and its last use of either kind.
  struct Times {
    int64_t written = 0;
    int64_t idle = 0;
  };

  Times& TimesOf(const LocalTensor& tensor);
  // Takes the first `cycles` idle ones from `start` on, and gives their end.
  int64_t TakeBandwidth(int64_t start, int64_t cycles);

  const Soc& soc_;
  const Place place_;
  const CostModel& cost_;
  UnifiedBuffer& buffer_;
  Trace* const trace_;
  Site site_;

  const int first_buffer_;
  std::vector<Times> times_;
  std::array<int64_t, kPipes.size()> free_at_{};
  std::array<int64_t, kPipes.size()> busy_{};
  int64_t issued_;
  // The cycles in which its share of the bandwidth is in use, in either direction.
  RangeSet moving_;
};

}  // namespace opkiln::sim
