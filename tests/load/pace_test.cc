// When calls are due, who sends them, and which rates a sweep tries.
#include <algorithm>
#include <cmath>
#include <set>

#include "cli/load/generator/schedule.h"
#include "cli/load/generator/worker_plans.h"
#include "cli/load/sweep.h"
#include "gtest/gtest.h"
#include "tests/support/matchers.h"

namespace opkiln::cli::load {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using test::IsInvalid;
using test::Must;

TEST(Schedule, ConstantArrivalsDoNotDrift) {
  Schedule schedule(Arrivals::kConstant, 3, 0, 1);
  for (int i = 0; i < 3'000'000; ++i) schedule.Advance();
  EXPECT_EQ(schedule.next(), seconds(1'000'000));
}

TEST(Schedule, CountAgreesWithWalkingTheSeries) {
  for (const double rate : {1e-300, 0.3, 7.0, 1000.0, 33'333.3}) {
    for (const double phase : {0.0, 0.25}) {
      Schedule walked(Arrivals::kConstant, rate, phase, 1);
      int64_t count = 0;
      for (; walked.next() < seconds(3); walked.Advance()) ++count;
      EXPECT_EQ(Schedule(Arrivals::kConstant, rate, phase, 1).CountBefore(seconds(3)), count)
          << rate;
      EXPECT_EQ(walked.CountBefore(seconds(3)), 0);
    }
  }
}

TEST(Schedule, PoissonGapsAreExponential) {
  constexpr int kCount = 20'000;
  Schedule schedule(Arrivals::kPoisson, 250, 0, 7);
  std::vector<double> gaps(kCount);
  for (double& gap : gaps) {
    const Duration before = schedule.next();
    schedule.Advance();
    gap = Seconds(schedule.next() - before).count();
  }
  std::ranges::sort(gaps);
  // Kolmogorov and Smirnov's test, at a significance of 0.1%.
  for (int i = 0; i < kCount; ++i) {
    ASSERT_NEAR(1 - std::exp(-250 * gaps[i]), (i + 0.5) / kCount, 1.95 / std::sqrt(kCount));
  }
  EXPECT_NEAR(Schedule(Arrivals::kPoisson, 1e8, 0, 7).CountBefore(seconds(100)), 1e10, 5e5);
}

TEST(WorkerPlans, OpenWorkersOfAllClientsMergeIntoOneEvenSeries) {
  const Mix mix{{.share = 0.5}, {.share = 0.5}};
  std::vector<Duration> times;
  std::set<std::pair<int, size_t>> pairs;
  for (const WorkerPlan& worker :
       Must(PlanWorkers({.rate = 1000, .clients = 3, .streams = 2}, mix, 2))) {
    for (const int client : worker.clients) pairs.emplace(client, *worker.entry);
    Schedule schedule(Arrivals::kConstant, 1000 * worker.share, worker.phase, 1);
    for (; schedule.next() < milliseconds(100); schedule.Advance())
      times.push_back(schedule.next());
  }
  EXPECT_EQ(pairs.size(), 6);
  std::ranges::sort(times);
  ASSERT_EQ(times.size(), 100);
  for (int i = 0; i < 100; ++i) EXPECT_EQ(times[i], milliseconds(i));
}

TEST(WorkerPlans, ClosedWorkersAddUpToTheConcurrency) {
  for (const size_t entries : {1, 3}) {
    for (const int concurrency : {3, 7, 100}) {
      int total = 0;
      std::set<int> clients;
      for (const WorkerPlan& worker :
           Must(PlanWorkers({.concurrency = concurrency, .clients = 3}, Mix(entries), 16))) {
        EXPECT_TRUE(worker.entry || worker.depth == 1);
        total += worker.depth;
        clients.insert(worker.clients.begin(), worker.clients.end());
      }
      EXPECT_EQ(total, concurrency);
      EXPECT_EQ(clients.size(), 3);
    }
  }
}

TEST(WorkerPlans, FewThreadsCarryManyClientsAtEqualRates) {
  for (const int cpus : {2, 10}) {
    const auto workers = Must(PlanWorkers({.rate = 1, .clients = 48}, Mix{{.share = 1}}, cpus));
    EXPECT_EQ(workers.size(), cpus / 2);
    std::multiset<int> clients;
    for (const WorkerPlan& worker : workers) {
      clients.insert(worker.clients.begin(), worker.clients.end());
      EXPECT_DOUBLE_EQ(worker.share / worker.clients.size(), 1.0 / 48);
      EXPECT_EQ(worker.depth, 1024 * worker.clients.size());
    }
    for (int client = 0; client < 48; ++client) EXPECT_EQ(clients.count(client), 1);
  }
}

TEST(WorkerPlans, TooManyThreadsAreRefused) {
  EXPECT_THAT(PlanWorkers({.rate = 1, .streams = 1024}, Mix(5), 2),
              IsInvalid("needs 5120 threads"));
  EXPECT_THAT(PlanWorkers({.concurrency = 5000, .transport = Transport::kUnary}, Mix(1), 2),
              IsInvalid("needs 5001 threads"));
}

// The highest rate that passed, if all up to `capacity` do.
double Search(double first, double capacity) {
  double best = 0;
  int steps = 0;
  for (Sweep sweep(first, 2); sweep.next() && ++steps < 100;) {
    if (*sweep.next() <= capacity) best = *sweep.next();
    sweep.Record(*sweep.next() <= capacity);
  }
  EXPECT_LT(steps, 30);
  return best;
}

TEST(Sweep, EndsWithinFivePercentBelowTheCapacityFromEitherSide) {
  for (const double first : {3.0, 100.0, 1e6}) {
    for (const double capacity : {4.0, 99.0, 100.0, 12'345.0, 3e6}) {
      EXPECT_LE(Search(first, capacity), capacity);
      EXPECT_GE(Search(first, capacity) * 1.05, capacity);
    }
  }
}

TEST(Sweep, EndsWhenNothingOrEverythingPasses) {
  EXPECT_EQ(Search(100, 0), 0);
  EXPECT_GT(Search(100, INFINITY), kMaxRate / 2);
}

}  // namespace
}  // namespace opkiln::cli::load
