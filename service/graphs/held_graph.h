// A graph with its weights on a device.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ir/contraction.h"
#include "service/device/device_pool.h"
#include "service/device/handle_table.h"
#include "service/graphs/link.h"
#include "service/host/buffer_pool.h"

namespace opkiln {

// Never changes. A weight stays alive, and charged to its device, while a call holds it.
struct HeldGraph {
  // All of the weights, as one device sees them.
  using Weights = std::vector<std::shared_ptr<const ResidentTensor>>;

  std::shared_ptr<const Composite> composite;
  GraphSource source;
  // Where calls run that say nothing else. Null leaves that to the server.
  const Soc* soc = nullptr;
  // The devices that take its calls, and for each of them the weights. Both are empty without
  // weights. All share their bytes, which are charged once to each budget.
  std::vector<Device*> devices;
  std::vector<Weights> copies;
  // The room for the weights' packed copies and for the smallest call, in each budget.
  std::vector<std::unique_ptr<Device::Reservation>> promises;

  int64_t weight_bytes() const;
  // Those of this device, or else any. The graph must have weights.
  const Weights& WeightsFor(const Device* device) const;
};

int64_t WeightBytes(const LinkedGraph& graph);

// The SoC of the first weight that came as a handle, or null.
const Soc* SocOfHandles(const LinkedGraph& graph);

// The device of `soc` that has the most of the weights already, or else the most room.
absl::StatusOr<Device*> PickDevice(const LinkedGraph& graph, const Soc& soc, DevicePool& pool);

struct HoldOptions {
  // Of one SoC.
  std::vector<Device*> devices;
  // How long to wait for running calls to make room.
  Duration patience{};
  // The host's, which decides how weights are packed.
  Multiplier multiplier = Multiplier::kVectors;
  // Each has scratch memory of its own in a call.
  int threads = 1;
  // Fills a buffer for each weight that has no contents, in order. Until it returns, the weights'
  // room on the device is a running call's, so others wait for it and are not refused for good.
  std::function<absl::Status(absl::Span<const Buffer>, const Device&)> fill;
  // If set, the weights are cached memory, which this evicts. They then get no room for their
  // packed copies.
  std::function<void()> evict;
};

// Charges each device's budget for the weights that it lacks, and gets its promise of room for
// their packed copies. It refuses a graph whose smallest call could not run.
absl::StatusOr<HeldGraph> Hold(const LinkedGraph& graph, const HoldOptions& options,
                               BufferPool& buffers);

}  // namespace opkiln
