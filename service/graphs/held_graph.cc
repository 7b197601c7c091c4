#include "service/graphs/held_graph.h"

#include <algorithm>

#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

bool IsOn(const GraphSpec::Weight& weight, const Device& device) {
  return weight.resident != nullptr && weight.resident->device == &device;
}

int64_t MissingBytes(const LinkedGraph& graph, const Device& device) {
  int64_t bytes = 0;
  for (const GraphSpec::Weight& weight : graph.weights) {
    // Sizes that a file only claims could overflow the sum.
    if (!IsOn(weight, device)) bytes = std::min(bytes + weight.desc.bytes(), INT64_MAX / 2);
  }
  return bytes;
}

}  // namespace

int64_t HeldGraph::weight_bytes() const {
  if (copies.empty()) return 0;
  int64_t bytes = 0;
  for (const auto& weight : copies.front()) bytes += weight->desc.bytes();
  return bytes;
}

const HeldGraph::Weights& HeldGraph::WeightsFor(const Device* device) const {
  const auto found =
      std::ranges::find(copies, device, [](const Weights& copy) { return copy.front()->device; });
  return found != copies.end() ? *found : copies.front();
}

const Soc* SocOfHandles(const LinkedGraph& graph) {
  for (const GraphSpec::Weight& weight : graph.weights) {
    if (weight.resident != nullptr) return &weight.resident->device->soc();
  }
  return nullptr;
}

absl::StatusOr<Device*> PickDevice(const LinkedGraph& graph, const Soc& soc, DevicePool& pool) {
  ASSIGN_OR_RETURN(Device * best, pool.Pick(soc));
  for (Device* device : pool.DevicesOf(soc)) {
    if (MissingBytes(graph, *device) < MissingBytes(graph, *best)) best = device;
  }
  return best;
}

absl::StatusOr<HeldGraph> Hold(const LinkedGraph& graph, absl::Span<Device* const> devices,
                               Duration patience, BufferPool& buffers) {
  HeldGraph held{graph.composite, graph.source};
  if (graph.weights.empty()) return held;
  for (Device* device : devices) {
    ASSIGN_OR_RETURN(const auto room,
                     device->AwaitRoom("the graph", MissingBytes(graph, *device), patience));
    HeldGraph::Weights copy;
    for (const GraphSpec::Weight& weight : graph.weights) {
      if (IsOn(weight, *device)) {
        copy.push_back(weight.resident);
        continue;
      }
      std::optional<Buffer> contents = weight.contents;
      if (!held.copies.empty()) contents = held.copies.front()[copy.size()]->contents;
      if (!contents) {
        ASSIGN_OR_RETURN(contents, buffers.Allocate(weight.desc.bytes()));
      }
      copy.push_back(std::make_shared<const ResidentTensor>(
          ResidentTensor{weight.desc, *contents, device, room->Keep(weight.desc.bytes())}));
    }
    held.copies.push_back(std::move(copy));
  }
  return held;
}

}  // namespace opkiln
