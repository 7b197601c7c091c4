#include "service/exec/step_plans.h"

#include <algorithm>

#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

constexpr int kStepsAhead = 8;
// More states than this keep a planner in the caches between them. The bound also keeps the plans
// of idle states from taking much memory.
constexpr int kMostStatesAhead = 4;

// Gives false if an input would outgrow its room, after which its capacity is not known.
bool Grow(const std::vector<Shape>& growth, PlanRequest& request) {
  for (size_t i = 0; i < growth.size(); ++i) {
    if (!request.inputs[i]) return false;
    Graph::Input& input = *request.inputs[i];
    if (growth[i] == Shape(growth[i].size())) continue;
    std::ranges::transform(input.desc.shape, growth[i], input.desc.shape.begin(), std::plus());
    const bool fits = !input.room || input.desc.shape[input.room->axis] < input.room->capacity;
    if (!fits || !Validate(input.desc).ok()) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<KernelCache::Lookup> StepPlans::Find(KernelCache& cache, const PlanRequest& request,
                                                    std::shared_ptr<StepPlanner> planner) {
  // Each state holds the planner once, and each plan that is being made does too.
  const bool has_few_states = planner.use_count() <= kMostStatesAhead + 1;
  planner_ = std::move(planner);
  std::vector<Shape> growth(request.graph->inputs.size());
  shapes_.resize(growth.size());
  for (size_t i = 0; i < growth.size(); ++i) {
    const Shape before =
        std::exchange(shapes_[i], request.inputs[i] ? request.inputs[i]->desc.shape : Shape());
    growth[i] = shapes_[i];
    for (size_t axis = 0; axis < std::min(before.size(), growth[i].size()); ++axis)
      growth[i][axis] -= before[axis];
  }
  const bool is_even = std::exchange(growth_, growth) == growth;

  if (!ahead_.empty() && ahead_.front().key == PlanKey(request)) {
    KernelCache::Lookup lookup = std::move(ahead_.front().lookup);
    ahead_.pop_front();
    if (lookup.ticket != nullptr) {
      ASSIGN_OR_RETURN(lookup.found, lookup.ticket->Peek());
    }
    if (ahead_.empty() && has_few_states) PlanAhead(cache, request, growth);
    return lookup;
  }
  ahead_.clear();
  absl::StatusOr<KernelCache::Lookup> lookup = Start(cache, request);
  if (lookup.ok() && is_even && has_few_states) PlanAhead(cache, request, growth);
  return lookup;
}

absl::StatusOr<KernelCache::Lookup> StepPlans::Start(KernelCache& cache,
                                                     const PlanRequest& request) const {
  const auto plan = [planner = planner_](const PlanRequest& step, const PlanOptions& options) {
    return planner->Plan(step, options);
  };
  return cache.Find(request, plan, /*keeps=*/false);
}

void StepPlans::PlanAhead(KernelCache& cache, PlanRequest request,
                          const std::vector<Shape>& growth) {
  // A plan that waits for its thread must not keep a state's arrays alive, nor read a client's.
  for (size_t i = 0; i < growth.size(); ++i) {
    if (request.graph->inputs[i].decides_shape) return;
    if (request.inputs[i]) request.inputs[i]->contents.reset();
  }
  for (int step = 0; step < kStepsAhead && Grow(growth, request); ++step) {
    absl::StatusOr<KernelCache::Lookup> lookup = Start(cache, request);
    if (!lookup.ok()) return;
    ahead_.push_back({PlanKey(request), *std::move(lookup)});
  }
}

}  // namespace opkiln
