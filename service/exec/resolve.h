// From the names in a call to what they stand for.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "service/exec/server_core.h"
#include "service/request/call_spec.h"

namespace opkiln {

struct ResolvedCall {
  PlanRequest request;
  // Makes the request's executable.
  KernelCache::Planner planner;
  // For each of the request's inputs: its tensor if it is a handle or a weight, and otherwise null.
  std::vector<std::shared_ptr<const ResidentTensor>> residents;
  // The device of the first handle on the call's SoC, or else that of the weights. It may be null.
  Device* device = nullptr;
  // Set if the call has weights. It expires once their graph is replaced or deleted.
  std::weak_ptr<const LoadedGraph> graph;
};

// Finds the operator, the plugin or the graph, then the SoC, and the handles, whose leases it
// renews.
absl::StatusOr<ResolvedCall> Resolve(ServerCore& core, const CallSpec& spec);

// The labels under which the metrics count a call, even one that does not resolve.
CallRecord RecordFor(ServerCore& core, const CallSpec& spec);

}  // namespace opkiln
