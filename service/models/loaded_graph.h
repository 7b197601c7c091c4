// A graph with its weights on a device.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ir/contraction.h"
#include "service/device/device_pool.h"
#include "service/device/handle_table.h"
#include "service/host/buffer_pool.h"
#include "service/models/link.h"

namespace opkiln {

// Never changes. A weight stays alive, and charged to its device, while a call holds it.
struct LoadedGraph {
  // All of the weights, as one device sees them.
  using Weights = std::vector<std::shared_ptr<const ResidentTensor>>;

  std::shared_ptr<const Composite> composite;
  GraphSource source;
  // As in LinkedGraph.
  std::string doubt;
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
  // From now on its weights are cached memory, which `evict` should let go of, and it has no
  // promise. No weight may be a handle.
  void GiveWay(const std::function<void()>& evict) const;
};

// The bytes of the weights that the device does not have as handles. With no device, that is all.
int64_t MissingWeightBytes(const LinkedGraph& graph, const Device* device);

struct LoadOptions {
  using Fill = std::function<absl::Status(absl::Span<const Buffer>, const Device&)>;

  // They are all of one SoC.
  std::vector<Device*> devices;
  // How long to wait for running calls to make room.
  Duration patience{};
  // The best that the host has, which decides how weights are packed.
  Multiplier multiplier = Multiplier::kVectors;
  // Each thread has scratch memory of its own in a call.
  int threads = 1;
  // Fills a buffer for each weight that has no contents, in order. Until it returns, the weights'
  // room on the device is a running call's, so others wait for it and are not refused for good.
  Fill fill;
  // If set, the weights are cached memory, which this evicts. They then get no room for their
  // packed copies.
  std::function<void()> evict;
  // If set, it can stop the planning that finds what a call needs.
  std::function<bool()> is_cancelled;
};

// Charges each device's budget for the weights that it lacks, and gets its promise of room for
// their packed copies. It refuses a graph whose smallest call could not run.
absl::StatusOr<LoadedGraph> LoadGraph(const LinkedGraph& graph, const LoadOptions& options,
                                      BufferPool& buffers);

// A graph whose hash, and even whose list of weights, is known only once those have been read.
struct UnreadGraph {
  // Its weights take at least the room of the real ones.
  const LinkedGraph& outline;
  // Whether those of them that are small enough to be folded have their contents.
  bool can_plan = false;
  // Gives the real graph, with all contents. The load may overwrite those.
  std::function<absl::StatusOr<LinkedGraph>()> read;
};

// As LoadGraph, but it calls `read` only after the first device has granted the room. `fill` hears
// of that before, with no buffers.
absl::StatusOr<LoadedGraph> LoadUnreadGraph(const UnreadGraph& graph, LoadOptions options,
                                            BufferPool& buffers);

}  // namespace opkiln
