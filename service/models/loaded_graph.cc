#include "service/models/loaded_graph.h"

#include <algorithm>

#include "kernels/tensor/status.h"
#include "service/models/footprint.h"

namespace opkiln {
namespace {

bool IsOn(const GraphSpec::Weight& weight, const Device& device) {
  return weight.resident != nullptr && weight.resident->device->SharesMemoryWith(device);
}

absl::StatusOr<std::vector<Buffer>> ContentsOf(const LinkedGraph& graph, const LoadOptions& options,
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
absl::StatusOr<LoadedGraph::Weights> Place(const LinkedGraph& graph, Device& device,
                                           const LoadOptions& options, BufferPool& buffers,
                                           std::vector<Buffer>& contents) {
  const int64_t bytes = MissingWeightBytes(graph, &device);
  const Device::Demand demand{
      .bytes = bytes, .kept_bytes = options.evict ? 0 : bytes, .user = "the graph"};
  ASSIGN_OR_RETURN(const auto room, device.AwaitRoom(demand, options.patience));
  if (contents.empty()) {
    ASSIGN_OR_RETURN(contents, ContentsOf(graph, options, buffers));
  }
  LoadedGraph::Weights weights;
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

absl::Status PromiseRoomToRun(LoadedGraph& graph, absl::Span<Device* const> devices,
                              const LoadOptions& options) {
  ASSIGN_OR_RETURN(const Footprint footprint, EstimateFootprint(graph, options));
  const auto [packed, least_call] = footprint;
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

int64_t LoadedGraph::weight_bytes() const {
  if (copies.empty()) return 0;
  int64_t bytes = 0;
  for (const auto& weight : copies.front()) bytes += weight->desc.bytes();
  return bytes;
}

const LoadedGraph::Weights& LoadedGraph::WeightsFor(const Device* device) const {
  const auto found = std::ranges::find(devices, device);
  return copies[found != devices.end() ? found - devices.begin() : 0];
}

int64_t MissingWeightBytes(const LinkedGraph& graph, const Device* device) {
  int64_t bytes = 0;
  for (const GraphSpec::Weight& weight : graph.weights) {
    // Sizes that a file only claims could overflow the sum.
    if (device == nullptr || !IsOn(weight, *device)) {
      bytes = std::min(bytes + weight.desc.bytes(), INT64_MAX / 2);
    }
  }
  return bytes;
}

absl::StatusOr<LoadedGraph> LoadGraph(const LinkedGraph& graph, const LoadOptions& options,
                                      BufferPool& buffers) {
  LoadedGraph loaded{graph.composite, graph.source};
  if (graph.weights.empty()) {
    if (options.fill) RETURN_IF_ERROR(options.fill({}, *options.devices.front()));
    return loaded;
  }
  loaded.devices = options.devices;
  std::vector<Device*> charged;
  std::vector<Buffer> contents;
  for (Device* device : options.devices) {
    if (!charged.empty() && device->SharesMemoryWith(*charged.back())) {
      loaded.copies.push_back(loaded.copies.back());
      continue;
    }
    ASSIGN_OR_RETURN(loaded.copies.emplace_back(),
                     Place(graph, *device, options, buffers, contents));
    charged.push_back(device);
  }
  if (!options.evict) RETURN_IF_ERROR(PromiseRoomToRun(loaded, charged, options));
  return loaded;
}

}  // namespace opkiln
