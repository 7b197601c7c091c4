#include "service/models/graph_loader.h"

#include <algorithm>

#include "kernels/tensor/status.h"
#include "service/device/rejection.h"
#include "service/models/graph_messages.h"

namespace opkiln {

absl::StatusOr<std::shared_ptr<const LoadedGraph>> GraphLoader::FindOrLoad(
    const std::string& caller, const LinkedGraph& graph, const Request& request) {
  ASSIGN_OR_RETURN(const Soc* soc, SocFor(graph, request.soc));
  auto known = graphs_.Use(caller, graph.composite->hash, Clock::now()).graph;
  if (known && known->soc == soc) return known;
  return Load(graph, request, nullptr);
}

absl::StatusOr<std::shared_ptr<const LoadedGraph>> GraphLoader::LoadSaved(
    SavedGraphReader::Source source, const Request& request) {
  SavedGraphReader reader(std::move(source));
  ASSIGN_OR_RETURN(const GraphSource saved, reader.ReadHeader());
  ASSIGN_OR_RETURN(const LinkedGraph graph, DecodeSavedGraph(saved, plugins()));
  return Load(graph, request, [&](absl::Span<const Buffer> weights, const Device& device) {
    if (request.on_reserved) request.on_reserved(device, MissingWeightBytes(graph, nullptr));
    for (size_t i = 0; i < weights.size(); ++i) {
      RETURN_IF_ERROR(reader.ReadWeight(graph.weights[i].name, saved.digests[i], weights[i]));
    }
    return reader.ReadEnd();
  });
}

absl::StatusOr<std::shared_ptr<const LoadedGraph>> GraphLoader::LoadUnread(const UnreadGraph& graph,
                                                                           const Request& request) {
  const auto on_granted = [&](absl::Span<const Buffer>, const Device& device) {
    if (request.on_reserved)
      request.on_reserved(device, MissingWeightBytes(graph.outline, nullptr));
    return absl::OkStatus();
  };
  return Load(graph.outline, request, on_granted, &graph);
}

absl::Status GraphLoader::CheckCapacity(int64_t weight_bytes, const Request& request) const {
  ASSIGN_OR_RETURN(const Soc* soc, devices_.SocOrDefault(request.soc));
  const std::vector<Device*> devices = devices_.DevicesOf(*soc);
  if (devices.empty()) return devices_.Pick(*soc).status();
  const Device* device = devices.front();
  const int64_t capacity = device->budget().ledger().capacity;
  if (weight_bytes <= capacity) return absl::OkStatus();
  return Reject(
      Rejection::kTooLarge,
      absl::StrCat("the weights need ", FormatBytes(weight_bytes), " of memory, but device ",
                   device->name(), " has at most ", FormatBytes(capacity), " (--device-memory)"));
}

absl::Status GraphLoader::CheckMayTakeName(const std::string& caller,
                                           const GraphTable::Naming& naming,
                                           const LinkedGraph& graph) const {
  return graphs_.CheckMayReplace(caller, naming, graph.doubt);
}

std::vector<std::shared_ptr<const LoadedGraph>> GraphLoader::GraphsOn(
    const std::string& caller, const Request& request) const {
  const absl::StatusOr<const Soc*> soc = devices_.SocOrDefault(request.soc);
  std::vector<std::shared_ptr<const LoadedGraph>> found;
  if (request.incumbent && !request.incumbent->copies.empty()) found.push_back(request.incumbent);
  // No caller's graph is on each device.
  if (request.on_each_device) return found;
  for (GraphTable::Listed& listed : graphs_.List(caller)) {
    if (soc.ok() && listed.graph->soc == *soc) found.push_back(std::move(listed.graph));
  }
  return found;
}

absl::StatusOr<std::shared_ptr<const LoadedGraph>> GraphLoader::LoadCarried(
    const std::string& caller, const LinkedGraph& graph, const std::string& soc) {
  const std::string& hash = graph.composite->hash;
  if (auto known = graphs_.Use(caller, hash, Clock::now()).graph) return known;
  ASSIGN_OR_RETURN(const Soc* home, devices_.SocOrDefault(soc));
  ASSIGN_OR_RETURN(Device * device, devices_.Pick(*home));
  const auto evict = [&graphs = graphs_, caller, hash] { graphs.EvictCarried(caller, hash); };
  ASSIGN_OR_RETURN(LoadedGraph loaded,
                   LoadGraph(graph, {.devices = {device}, .evict = evict}, buffers_));
  auto shared = std::make_shared<const LoadedGraph>(std::move(loaded));
  RETURN_IF_ERROR(graphs_.Put(caller, shared, {}, Clock::now()).status());
  return shared;
}

absl::StatusOr<const Soc*> GraphLoader::SocFor(const LinkedGraph& graph,
                                               const std::string& name) const {
  for (const GraphSpec::Weight& weight : graph.weights) {
    if (name.empty() && weight.resident != nullptr) return &weight.resident->device->soc();
  }
  return devices_.SocOrDefault(name);
}

absl::StatusOr<std::shared_ptr<const LoadedGraph>> GraphLoader::Load(const LinkedGraph& graph,
                                                                     const Request& request,
                                                                     LoadOptions::Fill fill,
                                                                     const UnreadGraph* unread) {
  ASSIGN_OR_RETURN(const Soc* soc, SocFor(graph, request.soc));
  LoadOptions options = host_;
  options.fill = std::move(fill);
  options.is_cancelled = request.is_cancelled;
  options.devices = devices_.DevicesOf(*soc);
  if (!request.on_each_device) {
    // The device that has the most of the weights already, or else the one with the most room.
    ASSIGN_OR_RETURN(Device * best, devices_.Pick(*soc));
    for (Device* device : options.devices) {
      if (MissingWeightBytes(graph, device) < MissingWeightBytes(graph, best)) best = device;
    }
    options.devices = {best};
  }
  ASSIGN_OR_RETURN(LoadedGraph loaded, unread != nullptr
                                           ? LoadUnreadGraph(*unread, options, buffers_)
                                           : LoadGraph(graph, options, buffers_));
  if (!request.on_each_device && !graph.weights.empty()) loaded.soc = soc;
  return std::make_shared<const LoadedGraph>(std::move(loaded));
}

}  // namespace opkiln
