#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/sim/ascendc/data.h"
#include "kernels/sim/ascendc/data_caches.h"
#include "kernels/sim/ascendc/operands.h"
#include "kernels/sim/core.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/dtype.h"

namespace opkiln::sim {

// What one of a kernel's addresses points to.
struct DeviceTensor {
  enum class Role : uint8_t {
    kInput,   // The kernel must not write it.
    kOutput,  // It must end with a value in every byte.
    kScratch,
    // One that the kernel writes at all counts as an output.
    kUnknown,
  };

  std::string name;  // As a message says it: `output z`.
  DType dtype = DType::kUint8;
  Buffer bytes;
  Role role = Role::kInput;
  bool starts_written = true;
};

// The device memory of one launch. It knows which pipe of which core has used each byte.
class DeviceMemory {
 public:
  // Bytes that are meant to be of one tensor, and may lie outside it.
  struct Place {
    size_t tensor = 0;
    Range range;
  };

  // The tensors lie among `addresses`, far enough apart to tell which one a stray address means.
  DeviceMemory(const std::vector<DeviceTensor>& tensors, Range addresses);

  absl::StatusOr<Place> Find(Site site, absl::string_view call, const abi::Global& start,
                             int64_t bytes) const;
  bool Contains(const Place& place) const;
  // " reads device memory out of range: bytes 0 to 3 of output z, which has 2 bytes"
  std::string OutOfRange(absl::string_view verb, const Place& place) const;

  // Appends the bytes to `into`.
  void Read(Core& core, const Access& access, const Place& place, Data& into);
  void Write(Core& core, Access access, const Place& place, const Data& from, int64_t offset);
  // The bytes as they are, for an atomic write or a dump. Those that nothing wrote are kUnwritten.
  Data Peek(const Place& place) const;

  void CleanCacheLine(int core, const Place& place);
  void CleanCache(int core, bool keeps_stores);

  // The line to blame if the tensor at `base` is never written.
  void NoteUse(Site site, const void* base);
  // Reports the bytes that are unwritten or in doubt. `entry` is blamed for an output that no line
  // has used.
  void CheckOutputs(Findings& findings, const Grid& grid, Site entry) const;

 private:
  struct State {
    DeviceTensor tensor;
    History history;
    DataCaches caches;
    Site used;
  };

  size_t Nearest(const void* address) const;
  Range Inside(const Place& place) const;
  static void Track(Core& core, const Access& access, State& state, Range range);
  static void CheckOutput(Findings& findings, const Grid& grid, Site entry, const State& state);

  std::vector<State> states_;
  const Range addresses_;
};

}  // namespace opkiln::sim
