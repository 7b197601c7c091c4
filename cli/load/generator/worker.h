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

struct WorkerPlan {
  // The index of the client of each of the worker's streams. Calls go to the streams in turn.
  std::vector<int> clients;
  // The only entry that the worker sends. Without one, a closed loop picks entries by weight.
  std::optional<size_t> entry;
  // The calls in flight on all its streams. A closed loop keeps this many, and an open one at most.
  int depth = 1;
  // In an open loop, its fraction of the rate, and its Schedule's phase.
  double share = 1;
  double phase = 0;
  // Whether all its results may land in one place, unread, so that a backlog of them takes no
  // memory.
  bool discards_outputs = false;
};

// For one thread at a time. Its streams stay open from one period to the next.
class Worker {
 public:
  // `checkers` has one for each entry. They and the mix must outlive the worker.
  Worker(WorkerPlan plan, std::unique_ptr<Sender> sender, const Mix& mix,
         const std::vector<Checker>& checkers, uint64_t seed);

  const WorkerPlan& plan() const { return plan_; }

  // Makes an entry's largest call outside any period, which opens the next stream and compiles it.
  absl::StatusOr<Result> Probe(size_t entry, Clock::time_point deadline);

  // Each call that ends starts the next.
  void RunClosed(Period& period);

  // Calls start when they are due, or as soon after as they can. `rate` is that of all workers.
  void RunOpen(Period& period, Arrivals arrivals, double rate);

 private:
  void Submit(Clock::time_point due, bool announce);
  // Waits for one call to end, but not past `deadline` or for longer than kPollInterval.
  void Collect(Period& period, Clock::time_point deadline);
  Outcome Judge(const Request& request, const Period& period);
  void Drain(Period& period);

  WorkerPlan plan_;
  std::unique_ptr<Sender> sender_;
  const Mix& mix_;
  const std::vector<Checker>& checkers_;
  Random random_;
  Random sampling_;  // Separate, so that --check does not change which calls are sent.
  std::discrete_distribution<size_t> pick_;
  int pending_ = 0;
  std::vector<Buffer> discarded_outputs_;
  // Recorded in batches, so that workers seldom meet at the period's lock.
  std::vector<Outcome> outcomes_;
  Clock::time_point next_record_;
};

}  // namespace opkiln::cli::load
