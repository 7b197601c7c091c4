// What a name stands for.
#pragma once

#include <cstdint>
#include <memory>

#include "service/metrics/meter.h"
#include "service/models/loaded_graph.h"
#include "service/models/recent_calls.h"
#include "service/plugin/plugin.h"

namespace opkiln {

// A built-in operator, a plugin or a graph. It keeps that alive, even if the name moves on.
struct Callee {
  bool is_named_graph() const { return recent != nullptr; }

  // Null for a graph.
  const Operator* op = nullptr;
  // Set if the operator is a plugin's.
  std::shared_ptr<const Plugin> plugin;
  std::shared_ptr<const LoadedGraph> graph;
  // Only the models of the folder have any other.
  int64_t version = 1;
  // Where a graph's calls are counted, and where a name remembers them. Either may be null.
  std::shared_ptr<Meter> meter;
  std::shared_ptr<RecentCalls> recent;
};

}  // namespace opkiln
