// What the plans of both engines share. jit/launch.h and sim/engine/launch.h add their launches.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/ir/buffers.h"
#include "kernels/ir/routine.h"

namespace opkiln {

// Each thread keeps up to this much scratch memory. A tile that needs more, or that may be set
// aside at a checkpoint, has scratch memory of its own, which counts as the device's.
inline constexpr int64_t kThreadScratchBytes = int64_t{16} << 20;

struct Plan : BufferAssignment {
  // The title of each node of the graph, for messages and listings.
  std::vector<std::string> nodes;
};

// The error for an index that was out of range, in one of the nodes with these titles.
absl::Status Describe(const Fault& fault, const std::vector<std::string>& nodes);

}  // namespace opkiln
