// What ModelStatistics reports.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "inference/inference.pb.h"
#include "service/inference/model.h"
#include "service/metrics/metrics.h"

namespace opkiln {

// Sums calls by operator, and by graph for as long as that lives. Thread-safe.
class InferenceStatistics {
 public:
  // `graph` is null for an operator's call.
  void Add(const CallRecord& record, const std::shared_ptr<const Composite>& graph);
  inference::ModelStatistics Of(const InferenceModel& model) const;

 private:
  mutable std::mutex mutex_;
  absl::flat_hash_map<const Operator*, inference::ModelStatistics> operators_;
  std::map<std::weak_ptr<const Composite>, inference::ModelStatistics, std::owner_less<>> graphs_;
};

}  // namespace opkiln
