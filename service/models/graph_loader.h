// Chooses where a graph's weights go, and puts them there.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/models/graph_table.h"
#include "service/models/loaded_graph.h"
#include "service/models/saved.h"

namespace opkiln {

// Thread-safe. Except for LoadCarried, its methods wait for room on a device, and plan calls to
// learn what those need. So they are not for a poller's thread.
class GraphLoader {
 public:
  struct Request {
    // Empty means that of the first weight that is a handle, or else the default.
    std::string soc;
    // Whether each device of the SoC should take the graph's calls, and not only the emptiest.
    bool on_each_device = false;
    // If this is set, the load ends as CANCELLED once it gives true.
    std::function<bool()> is_cancelled;
    // If this is set, it hears of the room that unread weights have got, before they are
    // read.
    std::function<void(const Device&, int64_t bytes)> on_reserved;
    // If there is no room for an ONNX model that equals this graph, this one stands in.
    std::shared_ptr<const LoadedGraph> incumbent;
  };

  // `host` has the patience, the multiplier and the threads of every load.
  GraphLoader(DevicePool& devices, BufferPool& buffers, GraphTable& graphs,
              const PluginTable& plugins, LoadOptions host)
      : devices_(devices),
        buffers_(buffers),
        graphs_(graphs),
        plugins_(plugins),
        host_(std::move(host)) {}

  // Gives the caller's equal graph if that is on the same SoC, so that no weight needs room twice.
  absl::StatusOr<std::shared_ptr<const LoadedGraph>> FindOrLoad(const std::string& caller,
                                                                const LinkedGraph& graph,
                                                                const Request& request);

  // The weights' memory is reserved before they are read, and they are read straight into it.
  absl::StatusOr<std::shared_ptr<const LoadedGraph>> LoadSaved(SavedGraphReader::Source source,
                                                               const Request& request);

  // Likewise, and the room for its smallest call is found before too.
  absl::StatusOr<std::shared_ptr<const LoadedGraph>> LoadUnread(const UnreadGraph& graph,
                                                                const Request& request);

  // Refuses weights that no device of the request's SoC could hold, even if it were empty.
  absl::Status CheckCapacity(int64_t weight_bytes, const Request& request) const;

  // As GraphTable::CheckMayReplace, so that no weight travels in vain.
  absl::Status CheckMayTakeName(const std::string& caller, const GraphTable::Naming& naming,
                                const LinkedGraph& graph) const;

  // The caller's graphs whose weights are on the request's SoC, or else the request's incumbent.
  std::vector<std::shared_ptr<const LoadedGraph>> GraphsOn(const std::string& caller,
                                                           const Request& request) const;

  BufferPool& buffers() const { return buffers_; }
  // Those that a graph may name now.
  PluginSet plugins() const { return PluginSet(plugins_); }
  absl::StatusOr<const Soc*> SocFor(const LinkedGraph& graph, const std::string& name) const;

  // For a graph that came with a call: finds it, or else loads it and adds it to the caller's. It
  // never waits. Nobody has asked to keep the weights, so they give way to calls.
  absl::StatusOr<std::shared_ptr<const LoadedGraph>> LoadCarried(const std::string& caller,
                                                                 const LinkedGraph& graph,
                                                                 const std::string& soc);

 private:
  absl::StatusOr<std::shared_ptr<const LoadedGraph>> Load(const LinkedGraph& graph,
                                                          const Request& request,
                                                          LoadOptions::Fill fill,
                                                          const UnreadGraph* unread = nullptr);

  DevicePool& devices_;
  BufferPool& buffers_;
  GraphTable& graphs_;
  const PluginTable& plugins_;
  const LoadOptions host_;
};

}  // namespace opkiln
