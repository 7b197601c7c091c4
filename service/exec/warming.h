// Makes a graph's first calls as quick as its later ones.
#pragma once

#include <functional>
#include <memory>

#include "service/exec/server_core.h"

namespace opkiln {

// Plans and compiles a call of the graph like each example. It also runs as many as it can in about
// a second, which makes what calls leave with the weights. Says whether any example suits the
// graph.
//
// An input that an example lacks is as the graph declares it, with 1 for each free size.
//
// It blocks, and counts in no metric.
bool Warm(ServerCore& core, const std::shared_ptr<const LoadedGraph>& graph,
          absl::Span<const RecentCalls::Example> examples,
          const std::function<bool()>& is_cancelled,
          KernelCache::Urgency urgency = KernelCache::Urgency::kBackground);

}  // namespace opkiln
