// What the lanes of one period of load share: its times, and what has come of its calls.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "cli/load/stats/tally.h"

namespace opkiln::cli::load {

// How long any thread may block before it looks at its period again.
inline constexpr Duration kTick = std::chrono::milliseconds(100);

// Thread-safe.
class Period {
 public:
  // It starts now.
  Period(size_t entries, Duration duration, Duration drain_timeout);

  Clock::time_point start() const { return start_; }
  // No call is due from here on.
  Clock::time_point end() const { return end_; }
  // Calls that are overdue may still leave until this.
  Clock::time_point last_send() const;
  // Calls that have no answer by this fail.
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
