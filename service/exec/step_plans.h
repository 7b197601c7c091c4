// The plans of a state that grows, and so needs a new one for each step.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "service/cache/kernel_cache.h"

namespace opkiln {

// No such plan is kept in the cache, since no later step has its length.
//
// After each step the weights have swept the planner out of the processor's caches, and one plan
// then takes several times as long as each of a few in a row. So where the steps grow evenly, it
// has the next few planned at once, which an idle CPU also does beside the running step. Such a
// plan is used only for the very request that it was made for.
//
// For the step whose turn it is. It must not outlive the cache.
class StepPlans {
 public:
  absl::StatusOr<KernelCache::Lookup> Find(KernelCache& cache, const PlanRequest& request,
                                           std::shared_ptr<StepPlanner> planner);

 private:
  struct Ahead {
    std::string key;
    KernelCache::Lookup lookup;
  };

  absl::StatusOr<KernelCache::Lookup> Start(KernelCache& cache, const PlanRequest& request) const;
  // `growth` has, for each of the caller's inputs, what each step adds to its sizes.
  void PlanAhead(KernelCache& cache, PlanRequest request, const std::vector<Shape>& growth);

  std::shared_ptr<StepPlanner> planner_;
  // The shapes of the caller's inputs in the last step, and how they had grown since the one
  // before.
  std::vector<Shape> shapes_;
  std::vector<Shape> growth_;
  std::deque<Ahead> ahead_;
};

}  // namespace opkiln
