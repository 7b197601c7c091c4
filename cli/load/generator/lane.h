// One thread's share of the load.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "cli/load/generator/period.h"
#include "cli/load/generator/schedule.h"
#include "cli/load/generator/sender.h"
#include "cli/load/verify/checker.h"
#include "cli/load/workload/mix.h"

namespace opkiln::cli::load {

struct LanePlan {
  // The client of each of its streams, which take its calls in turn.
  std::vector<int> clients;
  // The only entry that it sends. A closed loop may have none, and then picks by weight.
  std::optional<size_t> entry;
  // The calls in flight on all its streams: always in a closed loop, and at most in an open one.
  int depth = 1;
  // In an open loop, its fraction of the rate, and its Schedule's phase.
  double share = 1;
  double phase = 0;
  // Whether all its results may land in one place, unread, so that a backlog of them takes no
  // memory.
  bool discards_outputs = false;
};

// For one thread at a time. Its streams stay open from one period to the next.
class Lane {
 public:
  // `checkers` has one for each entry. They and the mix must outlive the lane.
  Lane(LanePlan plan, std::unique_ptr<Sender> sender, const Mix& mix,
       const std::vector<Checker>& checkers, uint64_t seed);

  const LanePlan& plan() const { return plan_; }

  // Makes an entry's largest call outside any period, which opens the next stream and compiles it.
  absl::StatusOr<Result> Probe(size_t entry, Clock::time_point deadline);

  // Each call that ends starts the next.
  void RunClosed(Period& period);

  // Calls start when they are due, or as soon after as they can. `rate` is that of all lanes.
  void RunOpen(Period& period, Arrivals arrivals, double rate);

 private:
  void Submit(Clock::time_point due, bool announce);
  // Waits for one call to end, but not past `deadline` or for more than a tick.
  void Collect(Period& period, Clock::time_point deadline);
  Outcome Judge(const Request& request, const Period& period);
  void Drain(Period& period);

  LanePlan plan_;
  std::unique_ptr<Sender> sender_;
  const Mix& mix_;
  const std::vector<Checker>& checkers_;
  Random random_;
  Random sampling_;  // Apart, so that checking leaves the calls as they were.
  std::discrete_distribution<size_t> pick_;
  int pending_ = 0;
  std::vector<Buffer> discarded_outputs_;
  // Recorded in batches, so that lanes seldom meet at the period's lock.
  std::vector<Outcome> outcomes_;
  Clock::time_point next_record_;
};

}  // namespace opkiln::cli::load
