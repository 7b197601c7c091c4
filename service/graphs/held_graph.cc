#include "service/graphs/held_graph.h"

#include <algorithm>

#include "kernels/tensor/status.h"
#include "service/graphs/footprint.h"

namespace opkiln {
namespace {

bool IsOn(const GraphSpec::Weight& weight, const Device& device) {
  return weight.resident != nullptr && weight.resident->device->SharesMemoryWith(device);
}

// With no device, all are missing.
int64_t MissingBytes(const LinkedGraph& graph, const Device* device) {
  int64_t bytes = 0;
  for (const GraphSpec::Weight& weight : graph.weights) {
    // Sizes that a file only claims could overflow the sum.
    if (device == nullptr || !IsOn(weight, *device)) {
      bytes = std::min(bytes + weight.desc.bytes(), INT64_MAX / 2);
    }
  }
  return bytes;
}

absl::StatusOr<std::vector<Buffer>> ContentsOf(const LinkedGraph& graph, const HoldOptions& options,
                                               BufferPool& buffers) {
  std::vector<Buffer> contents;
  std::vector<Buffer> unfilled;
  for (const GraphSpec::Weight& weight : graph.weights) {
    if (!weight.contents) {
      ASSIGN_OR_RETURN(unfilled.emplace_back(), buffers.Allocate(weight.desc.bytes()));
    }
    contents.push_back(weight.contents ? *weight.contents : unfilled.back());
  }
  if (options.fill) RETURN_IF_ERROR(options.fill(unfilled, *options.devices.front()));
  return contents;
}

// `contents` is empty for the first device, and has each weight's bytes afterward.
absl::StatusOr<HeldGraph::Weights> Place(const LinkedGraph& graph, Device& device,
                                         const HoldOptions& options, BufferPool& buffers,
                                         std::vector<Buffer>& contents) {
  const int64_t bytes = MissingBytes(graph, &device);
  const Device::Demand demand{
      .bytes = bytes, .kept_bytes = options.evict ? 0 : bytes, .user = "the graph"};
  ASSIGN_OR_RETURN(const auto room, device.AwaitRoom(demand, options.patience));
  if (contents.empty()) {
    ASSIGN_OR_RETURN(contents, ContentsOf(graph, options, buffers));
  }
  HeldGraph::Weights weights;
  for (const GraphSpec::Weight& weight : graph.weights) {
    if (IsOn(weight, device)) {
      weights.push_back(weight.resident);
      continue;
    }
    const int64_t size = weight.desc.bytes();
    weights.push_back(std::make_shared<const ResidentTensor>(
        ResidentTensor{weight.desc, contents[weights.size()], &device,
                       options.evict ? room->Cache(size, options.evict) : room->Keep(size)}));
  }
  return weights;
}

absl::Status PromiseRoomToRun(HeldGraph& graph, absl::Span<Device* const> devices,
                              const HoldOptions& options) {
  const auto [packed, least_call] = EstimateFootprint(graph, options);
  const std::string user = absl::StrCat(
      "the graph could not run: beside its ", FormatBytes(graph.weight_bytes()),
      " of weights, a call",
      packed > 0 ? absl::StrCat(" with their packed copies of ", FormatBytes(packed)) : "");
  for (Device* device : devices) {
    const Device::Demand demand{.kept_bytes = packed, .beside_bytes = least_call, .user = user};
    ASSIGN_OR_RETURN(const auto room, device->AwaitRoom(demand, options.patience));
    graph.promises.push_back(room->Promise(packed, std::max<int64_t>(least_call - packed, 0)));
  }
  return absl::OkStatus();
}

}  // namespace

int64_t HeldGraph::weight_bytes() const {
  if (copies.empty()) return 0;
  int64_t bytes = 0;
  for (const auto& weight : copies.front()) bytes += weight->desc.bytes();
  return bytes;
}

const HeldGraph::Weights& HeldGraph::WeightsFor(const Device* device) const {
  const auto found = std::ranges::find(devices, device);
  return copies[found != devices.end() ? found - devices.begin() : 0];
}

int64_t WeightBytes(const LinkedGraph& graph) { return MissingBytes(graph, nullptr); }

const Soc* SocOfHandles(const LinkedGraph& graph) {
  for (const GraphSpec::Weight& weight : graph.weights) {
    if (weight.resident != nullptr) return &weight.resident->device->soc();
  }
  return nullptr;
}

absl::StatusOr<Device*> PickDevice(const LinkedGraph& graph, const Soc& soc, DevicePool& pool) {
  ASSIGN_OR_RETURN(Device * best, pool.Pick(soc));
  for (Device* device : pool.DevicesOf(soc)) {
    if (MissingBytes(graph, device) < MissingBytes(graph, best)) best = device;
  }
  return best;
}

absl::StatusOr<HeldGraph> Hold(const LinkedGraph& graph, const HoldOptions& options,
                               BufferPool& buffers) {
  HeldGraph held{graph.composite, graph.source};
  if (graph.weights.empty()) {
    if (options.fill) RETURN_IF_ERROR(options.fill({}, *options.devices.front()));
    return held;
  }
  held.devices = options.devices;
  std::vector<Device*> charged;
  std::vector<Buffer> contents;
  for (Device* device : options.devices) {
    if (!charged.empty() && device->SharesMemoryWith(*charged.back())) {
      held.copies.push_back(held.copies.back());
      continue;
    }
    ASSIGN_OR_RETURN(held.copies.emplace_back(), Place(graph, *device, options, buffers, contents));
    charged.push_back(device);
  }
  if (!options.evict) RETURN_IF_ERROR(PromiseRoomToRun(held, charged, options));
  return held;
}

}  // namespace opkiln
