// From the names in a call to what they stand for.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "service/exec/server_core.h"
#include "service/request/call_spec.h"

namespace opkiln {

struct ResolvedCall {
  PlanRequest request;
  // Makes the request's executable. It keeps a plugin alive, so hold it while that runs.
  KernelCache::Planner planner;
  // For each of the request's inputs: its tensor if it is a handle or a weight, and otherwise null.
  std::vector<std::shared_ptr<const ResidentTensor>> residents;
  // The device of the first handle on the call's SoC, or else that of the weights. It may be null.
  Device* device = nullptr;
  // Set if the call has weights. It expires once their graph is replaced or deleted.
  std::weak_ptr<const LoadedGraph> graph;
};

// Finds the operator, the plugin or the graph. A state of a named graph keeps that graph, even if
// another has taken the name. The failure may be one that IsNotLoaded.
absl::StatusOr<Callee> FindCallee(ServerCore& core, const CallSpec& spec);

// Finds the SoC, and the handles, whose leases it renews.
absl::StatusOr<ResolvedCall> Resolve(ServerCore& core, const CallSpec& spec, const Callee& callee);

// Both. It waits for a model that is still to be loaded, so it is not for a poller's thread.
absl::StatusOr<ResolvedCall> AwaitResolved(ServerCore& core, const CallSpec& spec,
                                           const std::function<bool()>& is_cancelled);

// Only the call's own inputs, for as long as it waits for its model.
ResolvedCall WithoutCallee(const CallSpec& spec);

}  // namespace opkiln
