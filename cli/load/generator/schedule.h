// When the calls of an open loop are due.
#pragma once

#include <cstdint>
#include <random>

#include "cli/load/workload/settings.h"

namespace opkiln::cli::load {

// An endless series of times since the start of a run. They depend on nothing that happens in it,
// and a backlog takes no memory: it is the part of the series that has not been taken yet.
class Schedule {
 public:
  // Constant arrivals start `phase` of a gap late, so that several schedules can interleave.
  Schedule(Arrivals arrivals, double rate, double phase, uint64_t seed);

  Duration next() const;
  void Advance();

  // How many are due from next() until just before `end`. Use the schedule no more after this.
  int64_t CountBefore(Duration end);

 private:
  Duration TimeOf(double gaps) const;

  Arrivals arrivals_;
  double rate_;
  double phase_;
  std::mt19937_64 random_;
  // From the start to next(), in mean gaps. It is whole for constant arrivals, so they never drift.
  double gaps_ = 0;
};

}  // namespace opkiln::cli::load
