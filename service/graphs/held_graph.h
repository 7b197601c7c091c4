// A graph with its weights on a device.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "service/device/device_pool.h"
#include "service/device/handle_table.h"
#include "service/graphs/link.h"
#include "service/host/buffer_pool.h"

namespace opkiln {

// Never changes. A weight stays alive, and charged to its device, while a call holds it.
struct HeldGraph {
  // All of the weights, on one device.
  using Weights = std::vector<std::shared_ptr<const ResidentTensor>>;

  std::shared_ptr<const Composite> composite;
  GraphSource source;
  // Where calls run that say nothing else. Null leaves that to the server.
  const Soc* soc = nullptr;
  // One for each device that holds them, and none without weights. They share their bytes.
  std::vector<Weights> copies;

  int64_t weight_bytes() const;
  // Those of this device, or else any. The graph must have weights.
  const Weights& WeightsFor(const Device* device) const;
};

// The SoC of the first weight that came as a handle, or null.
const Soc* SocOfHandles(const LinkedGraph& graph);

// The device of `soc` that has the most of the weights already, or else the most room.
absl::StatusOr<Device*> PickDevice(const LinkedGraph& graph, const Soc& soc, DevicePool& pool);

// Charges each device for the weights that it lacks, and waits up to `patience` for running calls
// to make room. A weight without contents gets a buffer from `buffers`, for the caller to fill.
absl::StatusOr<HeldGraph> Hold(const LinkedGraph& graph, absl::Span<Device* const> devices,
                               Duration patience, BufferPool& buffers);

}  // namespace opkiln
