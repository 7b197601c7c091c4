#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/ir/primitive.h"
#include "kernels/sim/ascendc/data.h"
#include "kernels/sim/ascendc/device_memory.h"
#include "kernels/sim/ascendc/operands.h"
#include "kernels/sim/core.h"

namespace opkiln::sim {

// How writes to device memory combine with what is there.
struct AtomicMode {
  Primitive combiner = Primitive::kAdd;
  DType dtype = DType::kFloat32;
  Site site;
};

// One instruction of a hand-written kernel. Every call reads its sources through this, computes,
// writes its results through this, and issues it. So all get the same checks, in a core's own
// memory and in device memory.
class Effects {
 public:
  Effects(Core& core, DeviceMemory& device, const char* call, Pipe pipe)
      : core_(core), device_(device), call_(call), pipe_(pipe) {}

  void set_atomic(std::optional<AtomicMode> mode) { atomic_ = mode; }

  // Appends `bytes` from `offset` past the place on. Unwritten ones get a doubt's mark. Both give
  // the addresses of a local place.
  absl::StatusOr<Range> Read(const abi::Place& place, int64_t offset, int64_t bytes, Data& into);
  absl::StatusOr<Range> Write(const abi::Place& place, int64_t offset, int64_t bytes,
                              const Data& from, int64_t from_offset);

  // For a place that must start on a block.
  void CheckAligned(absl::string_view role, const abi::Place& place);
  // The data decides what the instruction does, so its doubts become findings.
  void Use(const Data& data);

  // The cycles of a copy of all that it has read and written in device memory, or else of `bytes`.
  int64_t CopyCycles(int64_t bytes) const;
  void Issue(int64_t cycles);

 private:
  using Ranges = absl::InlinedVector<Range, 4>;

  absl::StatusOr<DeviceMemory::Place> FindGlobal(abi::Global place, int64_t offset, int64_t bytes);
  void MarkDoubts(Range range, Data& into);
  absl::Status WriteAtomically(const DeviceMemory::Place& place, const Data& from,
                               int64_t from_offset);

  Core& core_;
  DeviceMemory& device_;
  const char* const call_;
  const Pipe pipe_;
  std::optional<AtomicMode> atomic_;
  Ranges reads_;
  Ranges writes_;
  int64_t bytes_read_ = 0;
  int64_t bytes_written_ = 0;
  // The contiguous pieces of device memory, and the end of the last.
  int64_t bursts_ = 0;
  std::optional<int64_t> burst_end_;
};

}  // namespace opkiln::sim
