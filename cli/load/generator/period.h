// One period of load, such as the warm-up or a step of a sweep: its deadlines and its measurement.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "cli/load/stats/tally.h"

namespace opkiln::cli::load {

// How long any thread may block before it looks at its period again.
inline constexpr Duration kPollInterval = std::chrono::milliseconds(100);

// Thread-safe.
class Period {
 public:
  // It starts now.
  Period(size_t entries, Duration duration, Duration drain_timeout);

  Clock::time_point start() const { return start_; }
  // No call comes due from this time on.
  Clock::time_point end() const { return end_; }
  // Overdue calls may still be sent until this time.
  Clock::time_point last_send() const;
  // Calls that have no answer by this time fail.
  Clock::time_point last_answer() const { return last_answer_; }

  // Brings the end forward to now, and leaves little time for answers.
  void Interrupt();

  void Record(const std::vector<Outcome>& outcomes);
  void RecordUnsent(size_t entry, int64_t count);

  Tally TotalSoFar() const;
  Measurement Finish() &&;

 private:
  const Clock::time_point start_ = Clock::now();
  std::atomic<Clock::time_point> end_;
  std::atomic<Clock::time_point> last_answer_;
  mutable std::mutex mutex_;
  Measurement measurement_;
};

}  // namespace opkiln::cli::load
