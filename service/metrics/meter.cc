#include "service/metrics/meter.h"

#include <algorithm>
#include <numeric>

namespace opkiln {

int64_t Meter::Sums::failures() const { return std::reduce(by_code.begin() + 1, by_code.end()); }

void Meter::Add(const CallRecord& record) {
  const auto* bucket = std::ranges::lower_bound(kSecondsBuckets, ToSeconds(record.total));
  const auto now = std::chrono::system_clock::now();
  const std::lock_guard lock(mutex_);
  ++sums_.by_code[static_cast<size_t>(record.status.code())];
  ++sums_.by_bucket[bucket - kSecondsBuckets.begin()];
  sums_.last_call = now;
  (record.status.ok() ? sums_.success_time : sums_.failure_time) += record.total;
  for (size_t stage = 0; record.status.ok() && stage < record.stages.size(); ++stage) {
    sums_.stages[stage] += record.stages[stage].value_or(Duration());
  }
}

Meter::Sums Meter::sums() const {
  const std::lock_guard lock(mutex_);
  return sums_;
}

}  // namespace opkiln
