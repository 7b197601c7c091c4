// Gives meaning to the nodes of a graph that name plugins.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/shape_inference.h"
#include "service/plugin/plugin_table.h"

namespace opkiln {

// Makes the executable of a request. It keeps a plugin alive, so hold it while that runs.
using PluginPlanner =
    std::function<absl::StatusOr<Executable>(const PlanRequest&, const PlanOptions&)>;

// Makes `request` a call of the plugin, which runs on the simulator whatever engine was asked for.
// The planner may wait for a process, so it is not for a poller's thread.
PluginPlanner CallPlugin(std::shared_ptr<const Plugin> plugin, PlanRequest& request);

std::vector<TensorDesc> OutputDescs(const Executable& executable);

// The plugins that a server had at one moment, which it keeps alive. A load or a call holds one
// set, so all its nodes of one name run one build. Thread-safe, and cheap to copy.
class PluginSet {
 public:
  // It has no plugin.
  PluginSet() = default;
  explicit PluginSet(const PluginTable& table) : contents_(table.contents()) {}

  // Whether both have the same builds of the same plugins.
  bool operator==(const PluginSet& other) const {
    return contents_->plugins == other.contents_->plugins;
  }

  bool Contains(const std::string& name) const { return contents_->plugins.contains(name); }

  // A built-in operator or a plugin. The failures are those of opkiln::FindOperator.
  absl::StatusOr<const Operator*> FindOperator(const std::string& name) const;

  // For the end of an error about a name: " (the plugins are A, B) (c.plugin cannot load: ...)".
  std::string Hint() const;

  // As CallPlugin, for a node. `request` has the node's inputs and the SoC. It is
  // FAILED_PRECONDITION if the plugin has gone, since NOT_FOUND would say that the graph has.
  absl::StatusOr<PluginPlanner> CallNode(const Graph::Node& node, PlanRequest& request) const;

  // For the trial calls of a load, on one thread. A call may ask for any SoC, so a node that `soc`
  // does not suit is tried on the others. The answers are remembered.
  ExternalDescriber Describer(const Soc& soc, std::function<bool(int64_t)> keep_going) const;

 private:
  std::shared_ptr<const PluginTable::Contents> contents_ =
      std::make_shared<const PluginTable::Contents>();
};

}  // namespace opkiln
