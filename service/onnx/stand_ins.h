// Decides which nodes of a model run plugins.
#pragma once

#include <map>
#include <set>
#include <string>

#include "service/models/plugin_set.h"
#include "service/onnx/draft.h"
#include "service/onnx/problems.h"

namespace opkiln::onnx {

// A plugin takes a node for one of two reasons: the load asks for that, or nothing else could run
// the node and the plugin has the name of its type. So no model that loads without a plugin changes
// when one arrives.
class StandIns {
 public:
  // `chosen` maps a node's name, or an operator with or without its domain, to a plugin's name.
  // Both arguments must outlive it.
  StandIns(const PluginSet& plugins, const std::map<std::string, std::string>& chosen)
      : plugins_(plugins), chosen_(chosen) {}

  // Gives whether a plugin takes the node, whose `op` and `problem` are then that plugin's. `type`
  // is its `op` without the domain, and `is_missing` says that nothing else could run it.
  bool Take(Node& node, const std::string& type, bool is_missing);

  // Once all nodes have been offered: a choice that fits none is most likely misspelt.
  void CheckAllUsed(Problems& problems) const;

 private:
  const PluginSet& plugins_;
  const std::map<std::string, std::string>& chosen_;
  std::set<std::string> used_;
};

}  // namespace opkiln::onnx
