#include "cli/load/generator/schedule.h"

#include <algorithm>
#include <cmath>

namespace opkiln::cli::load {

Schedule::Schedule(Arrivals arrivals, double rate, double phase, uint64_t seed)
    : arrivals_(arrivals),
      rate_(rate),
      phase_(arrivals == Arrivals::kConstant ? phase : 0),
      random_(seed) {
  if (arrivals_ == Arrivals::kPoisson) Advance();
}

Duration Schedule::next() const { return TimeOf(gaps_); }

void Schedule::Advance() {
  gaps_ += arrivals_ == Arrivals::kConstant ? 1 : std::exponential_distribution()(random_);
}

int64_t Schedule::CountBefore(Duration end) {
  if (next() >= end) return 0;
  const double gaps_left = Seconds(end - next()).count() * rate_;
  if (arrivals_ == Arrivals::kPoisson) {
    return 1 + std::poisson_distribution<int64_t>(gaps_left)(random_);
  }
  auto count = static_cast<int64_t>(gaps_left);
  while (TimeOf(gaps_ + count) < end) ++count;
  return count;
}

Duration Schedule::TimeOf(double gaps) const {
  // This many nanoseconds are later than any run's end, and do not overflow the clock.
  constexpr double kNever = 1e18;
  const double nanoseconds = (gaps + phase_) * 1e9 / rate_;
  return Duration(std::llround(nanoseconds < kNever ? nanoseconds : kNever));
}

}  // namespace opkiln::cli::load
