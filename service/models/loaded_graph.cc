#include "service/models/loaded_graph.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/lower/weight_packings.h"
#include "kernels/tensor/status.h"
#include "service/models/footprint.h"

namespace opkiln {
namespace {

using Reserved = std::unique_ptr<Device::Reservation>;

bool IsOn(const GraphSpec::Weight& weight, const Device& device) {
  return weight.resident != nullptr && weight.resident->device->SharesMemoryWith(device);
}

using Packings = std::vector<std::shared_ptr<const Packing>>;

// The weights of a graph that comes with each call stay as they are.
Packings PackingsOf(const LinkedGraph& graph, const LoadOptions& options) {
  std::vector<TensorDesc> descs;
  descs.reserve(graph.weights.size());
  for (const GraphSpec::Weight& weight : graph.weights)
    descs.push_back(options.evict ? TensorDesc() : weight.desc);
  return ChoosePackings(*graph.composite, descs, options.multiplier);
}

// The bytes of a graph's weights, which all its devices share.
struct WeightBytes {
  Packings packings;
  // Whether nothing but this load holds the contents that the graph came with.
  bool owns_given = false;
  // Empty until the first device has granted the room.
  std::vector<Buffer> contents;
};

// Gives each weight its final place, and fills those that came without contents. Fresh pages cost
// more than a copy, so a weight is packed where it lies if it can be.
absl::Status FillWeights(const LinkedGraph& graph, const LoadOptions& options, BufferPool& buffers,
                         WeightBytes& bytes) {
  std::vector<int64_t> sizes;
  for (size_t i = 0; i < graph.weights.size(); ++i) {
    const GraphSpec::Weight& weight = graph.weights[i];
    const int64_t size = Graph::Input{.desc = weight.desc, .packing = bytes.packings[i]}.bytes();
    const bool fits = !bytes.packings[i] || (bytes.owns_given && size == weight.desc.bytes());
    sizes.push_back(weight.contents && fits ? 0 : size);
  }
  ASSIGN_OR_RETURN(bytes.contents, buffers.AllocateTogether(sizes));
  std::vector<Buffer> unfilled;
  for (size_t i = 0; i < graph.weights.size(); ++i) {
    const GraphSpec::Weight& weight = graph.weights[i];
    if (!weight.contents) {
      unfilled.push_back(bytes.contents[i].Slice(0, weight.desc.bytes()));
    } else if (sizes[i] == 0) {
      bytes.contents[i] = *weight.contents;
    }
  }
  return options.fill ? options.fill(unfilled, *options.devices.front()) : absl::OkStatus();
}

// A source that is the load's own goes back to the system at once, so a file is never in memory
// twice.
absl::Status PackWeights(const LinkedGraph& graph, const LoadOptions& options, BufferPool& buffers,
                         WeightBytes& bytes) {
  int64_t largest = 0;
  for (size_t i = 0; i < graph.weights.size(); ++i) {
    if (bytes.packings[i]) largest = std::max(largest, graph.weights[i].desc.bytes());
  }
  ASSIGN_OR_RETURN(const std::vector<Buffer> spare, buffers.AllocateTogether({largest}));
  for (size_t i = 0; i < graph.weights.size(); ++i) {
    if (!bytes.packings[i]) continue;
    if (options.is_cancelled && options.is_cancelled())
      return absl::CancelledError("loading the graph was cancelled");
    const GraphSpec::Weight& weight = graph.weights[i];
    const Buffer& place = bytes.contents[i];
    const Buffer& source = weight.contents ? *weight.contents : place;
    const bool is_in_place = source.data() == place.data();
    if (is_in_place) std::copy_n(source.data(), weight.desc.bytes(), spare[0].data());
    bytes.packings[i]->Pack(SizeOf(weight.desc.dtype), is_in_place ? spare[0] : source, place);
    if (!is_in_place && bytes.owns_given) DiscardPages(source);
  }
  return absl::OkStatus();
}

// It asks for room unless it gets some.
absl::StatusOr<LoadedGraph::Weights> Place(const LinkedGraph& graph, Device& device,
                                           const LoadOptions& options, BufferPool& buffers,
                                           WeightBytes& stored, Reserved room) {
  // Packing a handle makes a tensor of the graph's own.
  const auto is_there = [&](size_t i) {
    return IsOn(graph.weights[i], device) && !stored.packings[i];
  };
  int64_t bytes = MissingWeightBytes(graph, &device);
  for (size_t i = 0; i < graph.weights.size(); ++i) {
    if (IsOn(graph.weights[i], device) && !is_there(i)) bytes += graph.weights[i].desc.bytes();
  }
  const Device::Demand demand{
      .bytes = bytes, .kept_bytes = options.evict ? 0 : bytes, .user = "the graph"};
  if (room == nullptr) {
    ASSIGN_OR_RETURN(room, device.AwaitRoom(demand, options.patience));
  }
  if (stored.contents.empty()) {
    RETURN_IF_ERROR(FillWeights(graph, options, buffers, stored));
    RETURN_IF_ERROR(PackWeights(graph, options, buffers, stored));
  }
  LoadedGraph::Weights weights;
  for (size_t i = 0; i < graph.weights.size(); ++i) {
    const GraphSpec::Weight& weight = graph.weights[i];
    if (is_there(i)) {
      weights.push_back(weight.resident);
      continue;
    }
    const int64_t size = weight.desc.bytes();
    weights.push_back(std::make_shared<const ResidentTensor>(ResidentTensor{
        .desc = weight.desc,
        .contents = stored.contents[i],
        .device = &device,
        .reservation = options.evict ? room->Cache(size, options.evict) : room->Keep(size),
        .packing = stored.packings[i]}));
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
                                        BufferPool& buffers, Reserved room,
                                        const std::optional<Footprint>& footprint,
                                        bool owns_contents) {
  LoadedGraph loaded{graph.composite, graph.source, graph.doubt};
  if (graph.weights.empty()) {
    if (options.fill) RETURN_IF_ERROR(options.fill({}, *options.devices.front()));
    return loaded;
  }
  loaded.devices = options.devices;
  std::vector<Device*> charged;
  WeightBytes stored{PackingsOf(graph, options), owns_contents};
  for (Device* device : options.devices) {
    if (!charged.empty() && device->SharesMemoryWith(*charged.back())) {
      loaded.copies.push_back(loaded.copies.back());
      continue;
    }
    ASSIGN_OR_RETURN(loaded.copies.emplace_back(),
                     Place(graph, *device, options, buffers, stored, std::exchange(room, nullptr)));
    charged.push_back(device);
  }
  if (!options.evict) RETURN_IF_ERROR(PromiseRoomToRun(loaded, charged, options, footprint));
  return loaded;
}

// Planning reads no value of a weight that is too large to fold.
absl::StatusOr<Footprint> FootprintOfOutline(const LinkedGraph& outline,
                                             const LoadOptions& options) {
  LoadedGraph graph{.composite = outline.composite, .devices = options.devices, .copies = {{}}};
  Packings packings = PackingsOf(outline, options);
  for (size_t i = 0; i < packings.size(); ++i) {
    const GraphSpec::Weight& weight = outline.weights[i];
    graph.copies.front().push_back(std::make_shared<const ResidentTensor>(
        ResidentTensor{.desc = weight.desc,
                       .contents = weight.contents.value_or(Buffer()),
                       .packing = std::move(packings[i])}));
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

void LoadedGraph::GiveWay(const std::function<void()>& evict) const {
  for (const Weights& weights : copies) {
    for (const auto& weight : weights) weight->reservation->GiveWay(evict);
  }
  for (const auto& promise : promises) promise->GiveWay(evict);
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
  return PlaceOnEach(graph, options, buffers, nullptr, std::nullopt, /*owns_contents=*/false);
}

absl::StatusOr<LoadedGraph> LoadUnreadGraph(const UnreadGraph& graph, LoadOptions options,
                                            BufferPool& buffers) {
  std::optional<Footprint> footprint;
  Reserved room;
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
  return PlaceOnEach(whole, options, buffers, std::move(room), footprint, /*owns_contents=*/true);
}

}  // namespace opkiln
