#include "cli/load/generator/period.h"

#include <algorithm>

namespace opkiln::cli::load {

Period::Period(size_t entries, Duration duration, Duration drain_timeout)
    : end_(start_ + duration), last_answer_(start_ + duration + drain_timeout) {
  measurement_.entries.resize(entries);
}

Clock::time_point Period::last_send() const {
  // Half of a short drain is left for the answers.
  return end() + std::min<Duration>(std::chrono::seconds(1), (last_answer() - end()) / 2);
}

void Period::Interrupt() {
  const Clock::time_point now = std::max(Clock::now(), start_ + Duration(1));
  end_ = std::min(end(), now);
  last_answer_ = std::min(last_answer(), now + std::chrono::seconds(2));
}

void Period::Record(const std::vector<Outcome>& outcomes) {
  const std::scoped_lock lock(mutex_);
  for (const Outcome& outcome : outcomes) {
    measurement_.entries[outcome.entry].Add(outcome);
    measurement_.timeline.Add(outcome);
    measurement_.elapsed = std::max<Seconds>(measurement_.elapsed, outcome.ended);
  }
}

void Period::RecordUnsent(size_t entry, int64_t count) {
  const std::scoped_lock lock(mutex_);
  measurement_.entries[entry].unsent += count;
}

Tally Period::TotalSoFar() const {
  const std::scoped_lock lock(mutex_);
  return measurement_.Total();
}

Measurement Period::Finish() && {
  measurement_.offering = end() - start_;
  measurement_.elapsed = std::max(measurement_.elapsed, measurement_.offering);
  return std::move(measurement_);
}

}  // namespace opkiln::cli::load
