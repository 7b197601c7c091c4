#include "service/models/loaded_graph.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/tensor/status.h"
#include "service/models/footprint.h"

namespace opkiln {
namespace {

using Room = std::unique_ptr<Device::Reservation>;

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

// `contents` is empty for the first device, and has each weight's bytes afterward. It asks for room
// unless it gets some.
absl::StatusOr<LoadedGraph::Weights> Place(const LinkedGraph& graph, Device& device,
                                           const LoadOptions& options, BufferPool& buffers,
                                           std::vector<Buffer>& contents, Room room) {
  const int64_t bytes = MissingWeightBytes(graph, &device);
  const Device::Demand demand{
      .bytes = bytes, .kept_bytes = options.evict ? 0 : bytes, .user = "the graph"};
  if (room == nullptr) {
    ASSIGN_OR_RETURN(room, device.AwaitRoom(demand, options.patience));
  }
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

std::string SmallestCall(int64_t packed) {
  return packed > 0 ? "a call with their packed copies of " + FormatBytes(packed) : "a call";
}

absl::Status PromiseRoomToRun(LoadedGraph& graph, absl::Span<Device* const> devices,
                              const LoadOptions& options, std::optional<Footprint> footprint) {
  if (!footprint) {
    ASSIGN_OR_RETURN(footprint, EstimateFootprint(graph, options));
  }
  const auto [packed, least_call] = *footprint;
  const std::string user =
      absl::StrCat("the graph could not run: beside its ", FormatBytes(graph.weight_bytes()),
                   " of weights, ", SmallestCall(packed));
  for (Device* device : devices) {
    const Device::Demand demand{.kept_bytes = packed, .beside_bytes = least_call, .user = user};
    ASSIGN_OR_RETURN(const auto room, device->AwaitRoom(demand, options.patience));
    graph.promises.push_back(room->Promise(packed, std::max<int64_t>(least_call - packed, 0)));
  }
  return absl::OkStatus();
}

// `room` is null or the first device's, and `footprint` may be known already.
absl::StatusOr<LoadedGraph> PlaceOnEach(const LinkedGraph& graph, const LoadOptions& options,
                                        BufferPool& buffers, Room room,
                                        const std::optional<Footprint>& footprint) {
  LoadedGraph loaded{graph.composite, graph.source, graph.doubt};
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
    ASSIGN_OR_RETURN(loaded.copies.emplace_back(), Place(graph, *device, options, buffers, contents,
                                                         std::exchange(room, nullptr)));
    charged.push_back(device);
  }
  if (!options.evict) RETURN_IF_ERROR(PromiseRoomToRun(loaded, charged, options, footprint));
  return loaded;
}

// Planning reads no value of a weight that is too large to fold.
absl::StatusOr<Footprint> FootprintOfOutline(const LinkedGraph& outline,
                                             const LoadOptions& options) {
  LoadedGraph graph{.composite = outline.composite, .devices = options.devices, .copies = {{}}};
  for (const GraphSpec::Weight& weight : outline.weights) {
    graph.copies.front().push_back(std::make_shared<const ResidentTensor>(
        ResidentTensor{weight.desc, weight.contents.value_or(Buffer())}));
  }
  return EstimateFootprint(graph, options);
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
  return PlaceOnEach(graph, options, buffers, nullptr, std::nullopt);
}

absl::StatusOr<LoadedGraph> LoadUnreadGraph(const UnreadGraph& graph, LoadOptions options,
                                            BufferPool& buffers) {
  std::optional<Footprint> footprint;
  Room room;
  if (graph.can_plan) {
    ASSIGN_OR_RETURN(footprint, FootprintOfOutline(graph.outline, options));
  }
  if (!graph.outline.weights.empty()) {
    const int64_t bytes = MissingWeightBytes(graph.outline, nullptr);
    const auto [packed, least_call] = footprint.value_or(Footprint());
    const std::string user = absl::StrCat("the graph, with its ", FormatBytes(bytes),
                                          " of weights and ", SmallestCall(packed), ",");
    const Device::Demand demand{
        .bytes = bytes, .kept_bytes = bytes + packed, .beside_bytes = least_call, .user = user};
    ASSIGN_OR_RETURN(room, options.devices.front()->AwaitRoom(demand, options.patience));
  }
  if (const LoadOptions::Fill fill = std::exchange(options.fill, nullptr)) {
    RETURN_IF_ERROR(fill({}, *options.devices.front()));
  }
  ASSIGN_OR_RETURN(const LinkedGraph whole, graph.read());
  if (whole.weights.size() != graph.outline.weights.size()) footprint.reset();
  return PlaceOnEach(whole, options, buffers, std::move(room), footprint);
}

}  // namespace opkiln
