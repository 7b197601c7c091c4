#include "service/inference/statistics.h"

#include "absl/time/clock.h"

namespace opkiln {
namespace {

void Count(std::optional<Duration> time, inference::StatisticDuration* sum) {
  sum->set_count(sum->count() + 1);
  sum->set_ns(sum->ns() + time.value_or(Duration::zero()).count());
}

}  // namespace

void InferenceStatistics::Add(const CallRecord& record,
                              const std::shared_ptr<const Composite>& graph) {
  const std::lock_guard lock(mutex_);
  if (graph && !graphs_.contains(graph)) {
    std::erase_if(graphs_, [](const auto& entry) { return entry.first.expired(); });
  }
  inference::ModelStatistics& model = graph ? graphs_[graph] : operators_[record.op];
  inference::InferStatistics& times = *model.mutable_inference_stats();
  model.set_last_inference(absl::ToUnixMillis(absl::Now()));
  Count(record.total, record.status.ok() ? times.mutable_success() : times.mutable_fail());
  if (!record.status.ok()) return;
  Count(record.stages[CallRecord::kQueue], times.mutable_queue());
  Count(record.stages[CallRecord::kCompile], times.mutable_compute_input());
  Count(record.stages[CallRecord::kExecute], times.mutable_compute_infer());
  Count(std::nullopt, times.mutable_compute_output());
  model.set_inference_count(times.success().count());
  model.set_execution_count(times.success().count());
}

inference::ModelStatistics InferenceStatistics::Of(const InferenceModel& model) const {
  const std::lock_guard lock(mutex_);
  const auto look_up = [](const auto& sums, const auto& key) {
    const auto found = sums.find(key);
    return found != sums.end() ? found->second : inference::ModelStatistics();
  };
  return model.graph ? look_up(graphs_, model.graph->composite) : look_up(operators_, model.op);
}

}  // namespace opkiln
