// Everything that a client can call by name.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/compiler.h"
#include "service/models/graph_table.h"
#include "service/plugin/plugin.h"

namespace opkiln {

// What a name stands for: a built-in operator, a plugin or a graph.
struct Callee {
  // Null for a graph.
  const Operator* op = nullptr;
  // Set if the operator is a plugin's.
  const Plugin* plugin = nullptr;
  std::shared_ptr<const LoadedGraph> graph;
};

// No graph can have an operator's name, and no plugin a built-in's. Thread-safe.
class Catalogue {
 public:
  explicit Catalogue(PluginTable plugins) : plugins_(std::move(plugins)) {}

  // Takes an operator's name, or the name or the hash of one of the caller's graphs.
  absl::StatusOr<Callee> Find(const std::string& caller, const std::string& name);

  // Among the built-ins and the plugins.
  const Operator* OperatorOrNull(absl::string_view name) const;

  // Every name that the caller can call: the built-ins, the plugins, and then its graphs.
  std::vector<std::string> Names(const std::string& caller) const;

  // Refuses a name that is malformed, or is an operator's or a shared graph's.
  absl::Status CheckGraphName(const std::string& name) const;

  const PluginTable& plugins() const { return plugins_; }
  GraphTable& graphs() { return graphs_; }

 private:
  absl::Status Unknown(const std::string& name) const;

  const PluginTable plugins_;
  GraphTable graphs_;
};

}  // namespace opkiln
