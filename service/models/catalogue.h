// Everything that a client can call by name.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/models/callee.h"
#include "service/models/graph_table.h"
#include "service/models/model_table.h"
#include "service/models/plugin_set.h"
#include "service/plugin/plugin_table.h"

namespace opkiln {

// A key is an operator's name, a ModelKey, or the name or the hash of one of the caller's graphs.
// No graph can take an operator's name or a model's. If a model comes to the folder later, it hides
// any graph of its name while it serves. Thread-safe.
class Catalogue {
 public:
  // For a version that is still to be loaded, the failure IsNotLoaded.
  absl::StatusOr<Callee> Find(const std::string& caller, const std::string& key);
  // Likewise, but it waits for that load.
  absl::StatusOr<Callee> Await(const std::string& caller, const std::string& key,
                               const std::function<bool()>& is_cancelled);

  // Among the built-ins and the plugins. Its `op` is null if there is none.
  Callee FindOperator(const std::string& name) const;
  // The built-ins, and then the plugins.
  std::vector<std::string> OperatorNames() const;

  // The caller's own graphs, and then the default version of each model.
  std::vector<GraphTable::Listed> ListGraphs(const std::string& caller) const;
  // It waits as Await does.
  absl::StatusOr<GraphTable::Listed> DescribeGraph(const std::string& caller,
                                                   const std::string& key,
                                                   const std::function<bool()>& is_cancelled);
  absl::Status DeleteGraph(const std::string& caller, const std::string& key);

  // The folder's versions, the plugins that cannot load, and then the caller's named graphs.
  std::vector<ModelStatus> ModelsOf(const std::string& caller) const;
  // Likewise with those of all callers, under the first `most_names` names.
  std::vector<ModelStatus> ModelsOfAll(size_t most_names) const;

  // Refuses a name that is malformed, or is an operator's.
  absl::Status CheckModelName(const std::string& name) const;
  // Also that of a model. No name at all will do.
  absl::Status CheckGraphName(const std::string& name) const;

  // For a load or a call of a graph, whose nodes may name them.
  PluginSet CurrentPlugins() const { return PluginSet(plugins_); }

  PluginTable& plugins() { return plugins_; }
  ModelTable& models() { return models_; }
  GraphTable& graphs() { return graphs_; }

 private:
  absl::Status Unknown(const std::string& name) const;
  std::vector<ModelStatus> ModelsWith(const std::vector<GraphTable::Listed>& graphs,
                                      size_t most_names) const;

  PluginTable plugins_;
  ModelTable models_;
  GraphTable graphs_;
};

}  // namespace opkiln
