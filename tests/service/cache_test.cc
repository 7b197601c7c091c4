#include <atomic>
#include <latch>
#include <thread>

#include "kernels/tensor/byte_size.h"
#include "service/cache/kernel_cache.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum CacheOutcome;

PlanRequest Request(const char* op, const Shape& shape) {
  return {.op = Must(FindOperator(op)), .inputs = {Graph::Input{{DType::kFloat32, shape}}}};
}

std::unique_ptr<KernelCache> NewCache(int64_t bytes = kMiB) {
  return std::make_unique<KernelCache>(Must(Jit::Create(HostIsas().front())), bytes, 2);
}

KernelCache::Found Get(KernelCache& cache, const PlanRequest& request) {
  return Must(cache.Await(request));
}

float RunOnOneElement(const Executable& executable, float x) {
  float y = 0;
  EXPECT_THAT(executable.Run({Buffer(nullptr, &x, sizeof(x)), Buffer(nullptr, &y, sizeof(y))}),
              test::IsOk());
  return y;
}

TEST(Lru, EvictsTheLeastRecentlyUsed) {
  Lru<int> lru(2500);
  EXPECT_TRUE(lru.Insert("a", std::make_shared<int>(1), 1000).empty());
  EXPECT_TRUE(lru.Insert("b", std::make_shared<int>(2), 1000).empty());
  EXPECT_EQ(*lru.Find("a"), 1);
  EXPECT_EQ(lru.Insert("c", std::make_shared<int>(3), 1000).front().key, "b");
  EXPECT_EQ(lru.Find("b"), nullptr);
  EXPECT_LE(lru.bytes(), 2500);
}

TEST(Lru, AnEntryLargerThanTheBudgetEvictsNoOther) {
  Lru<int> lru(2500);
  EXPECT_TRUE(lru.Insert("small", std::make_shared<int>(1), 1000).empty());
  EXPECT_THAT(lru.Insert("huge", std::make_shared<int>(2), 9000), testing::SizeIs(1));
  EXPECT_NE(lru.Find("small"), nullptr);
}

TEST(Lru, APinnedEntryStaysUntilItsLastUnpin) {
  Lru<int> lru(2500);
  lru.Pin("a", std::make_shared<int>(1), 1000);
  EXPECT_EQ(*lru.Pin("a", std::make_shared<int>(2), 1000), 1);
  lru.Unpin("a");
  EXPECT_TRUE(lru.Insert("b", std::make_shared<int>(2), 1000).empty());
  EXPECT_EQ(lru.Insert("c", std::make_shared<int>(3), 1000).front().key, "b");
  lru.Unpin("a");
  ASSERT_NE(lru.Find("c"), nullptr);
  EXPECT_EQ(lru.Insert("d", std::make_shared<int>(4), 1000).front().key, "a");
}

// Stands for the planning of a large graph, which goes on until it is let through.
class SlowPlanner {
 public:
  KernelCache::Planner AsPlanner() {
    return [this](const PlanRequest& request,
                  const PlanOptions& options) -> absl::StatusOr<Executable> {
      // The attempt on the caller's thread ends here.
      if (!options.keep_going(INT32_MAX)) return absl::CancelledError("too much work");
      ++started;
      while (!may_end) {
        if (options.keep_going(1)) continue;
        ++stopped;
        return absl::CancelledError("stopped");
      }
      return MakeExecutable(request, options);
    };
  }

  std::atomic<bool> may_end = false;
  std::atomic<int> started = 0;
  std::atomic<int> stopped = 0;
};

void AwaitCount(const std::atomic<int>& count, int wanted) {
  const Time patience = Clock::now() + std::chrono::minutes(1);
  while (count < wanted && Clock::now() < patience) std::this_thread::yield();
  ASSERT_EQ(count, wanted);
}

TEST(KernelCache, ConcurrentMissesShareOnePlanThatBlocksNobody) {
  SlowPlanner slow;
  const auto cache = NewCache();
  std::vector<KernelCache::Lookup> lookups;
  for (int i = 0; i < 8; ++i) {
    lookups.push_back(Must(cache->Find(Request("Neg", {1}), slow.AsPlanner())));
    EXPECT_EQ(lookups.back().found.executable, nullptr);
  }
  AwaitCount(slow.started, 1);
  EXPECT_EQ(RunOnOneElement(*Get(*cache, Request("Abs", {1})).executable, -2), 2);

  // The first to ask need not stay.
  lookups.erase(lookups.begin());
  slow.may_end = true;
  EXPECT_EQ(RunOnOneElement(*Get(*cache, Request("Neg", {1})).executable, 2), -2);
  EXPECT_EQ(slow.started, 1);
  EXPECT_EQ(slow.stopped, 0);
}

TEST(KernelCache, ALargePlanTakesTurnsWithLargerOnes) {
  SlowPlanner endless;
  SlowPlanner ending;
  ending.may_end = true;
  const auto cache = NewCache();
  // There are as many of these as the cache has threads.
  const auto first = Must(cache->Find(Request("Neg", {1}), endless.AsPlanner()));
  const auto second = Must(cache->Find(Request("Neg", {2}), endless.AsPlanner()));
  AwaitCount(endless.started, 2);
  EXPECT_THAT(cache->Await(Request("Neg", {3}), ending.AsPlanner()), IsOk());
}

TEST(KernelCache, NoNumberOfLargePlansHoldsUpASmallOne) {
  SlowPlanner endless;
  SlowPlanner ending;
  ending.may_end = true;
  const auto cache = NewCache();
  std::vector<KernelCache::Lookup> lookups;
  for (int i = 0; i < 20; ++i) {
    const Composite large{.hash = std::to_string(i), .nodes = std::vector<Graph::Node>(1000)};
    lookups.push_back(
        Must(cache->Find({.graph = std::make_shared<Composite>(large)}, endless.AsPlanner())));
  }
  EXPECT_THAT(cache->Await(Request("Neg", {3}), ending.AsPlanner()), IsOk());
}

TEST(KernelCache, APluginsPlanThatBlocksHoldsUpNeitherItsCallerNorAnotherPlan) {
  std::latch may_end(1);
  const auto blocking = [&](const PlanRequest& request, const PlanOptions& options) {
    may_end.wait();
    return MakeExecutable(request, options);
  };
  SlowPlanner ending;
  ending.may_end = true;
  const auto cache = NewCache();
  PlanRequest request = Request("Neg", {1});
  request.serial = 1;
  const auto lookup = Must(cache->Find(request, blocking));
  EXPECT_EQ(lookup.found.executable, nullptr);
  EXPECT_THAT(cache->Await(Request("Neg", {3}), ending.AsPlanner()), IsOk());
  may_end.count_down();
  EXPECT_THAT(cache->Await(request, blocking), IsOk());
}

TEST(KernelCache, AStopEndsThePlansThatAreUnderWayWithItsReason) {
  SlowPlanner slow;
  const auto cache = NewCache();
  const std::jthread stopper([&] {
    AwaitCount(slow.started, 1);
    cache->StopPlanning(absl::UnavailableError("stopping"));
  });
  EXPECT_THAT(cache->Await(Request("Neg", {1}), slow.AsPlanner()),
              Fails(absl::StatusCode::kUnavailable, "stopping"));
}

TEST(KernelCache, PlanningStopsWhenNobodyWaitsAndCanStartAgain) {
  SlowPlanner slow;
  const auto cache = NewCache();
  const auto until_started = [&] {
    return slow.started == 0 ? absl::OkStatus() : absl::DeadlineExceededError("too late");
  };
  EXPECT_THAT(cache->Await(Request("Neg", {1}), slow.AsPlanner(), until_started),
              Fails(absl::StatusCode::kDeadlineExceeded, "too late"));
  AwaitCount(slow.stopped, 1);
  EXPECT_EQ(cache->usage().compiles, 0);
  slow.may_end = true;
  EXPECT_EQ(Must(cache->Await(Request("Neg", {1}), slow.AsPlanner())).outcome, kMiss);
}

TEST(KernelCache, AWarmCallKeepsItsCodeThroughChurnAndLooksNoneUp) {
  const auto cache = NewCache(100 * kKiB);
  const auto hot = Get(*cache, Request("Neg", {1})).executable;
  for (const char* op : {"Abs", "Exp", "Relu", "Sqrt", "Log", "Sin", "Cos", "Tanh", "Erf", "Floor",
                         "Ceil", "Sign", "Round", "Sigmoid"}) {
    Get(*cache, Request(op, {1}));
    const CacheLevel before = cache->usage().levels[1];
    EXPECT_EQ(Get(*cache, Request("Neg", {1})).executable, hot);
    const CacheLevel after = cache->usage().levels[1];
    EXPECT_EQ(after.hits + after.misses, before.hits + before.misses);
    EXPECT_LE(after.bytes, after.capacity_bytes);
  }
  EXPECT_GT(cache->usage().levels[1].evictions, 0);
}

TEST(KernelCache, SaysWhereItFoundAKernel) {
  const auto cache = NewCache();
  EXPECT_EQ(Get(*cache, Request("Exp", {8})).outcome, kMiss);
  EXPECT_EQ(Get(*cache, Request("Exp", {8})).outcome, kPlan);
  EXPECT_EQ(Get(*cache, Request("Exp", {3, 5})).outcome, kCode);
  EXPECT_EQ(cache->usage().compiles, 1);
}

TEST(KernelCache, ConcurrentMissesCompileOnce) {
  const auto cache = NewCache();
  std::latch start(32);
  std::vector<std::jthread> threads(32);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      start.arrive_and_wait();
      EXPECT_EQ(RunOnOneElement(*Get(*cache, Request("Sqrt", {1})).executable, 9), 3);
    });
  }
  threads.clear();
  EXPECT_EQ(cache->usage().compiles, 1);
}

TEST(KernelCache, AnEvictedKernelRunsUntilItsLastHolderLetsGo) {
  auto cache = NewCache(20 * kKiB);
  std::shared_ptr<const Executable> running = Get(*cache, Request("Neg", {1})).executable;
  for (const char* op : {"Abs", "Exp", "Relu"}) Get(*cache, Request(op, {1}));
  EXPECT_EQ(Must(cache->Find(Request("Neg", {1}))).found.outcome, kMiss);
  EXPECT_EQ(RunOnOneElement(*running, 2), -2);
  const std::weak_ptr<const Code> code = running->symbols[0].code;
  running = nullptr;
  EXPECT_TRUE(code.expired());
}

TEST(KernelCache, StaysWithinItsSizeUnderChurn) {
  const auto cache = NewCache(100 * kKiB);
  for (int64_t length = 2; length < 500; ++length) Get(*cache, Request("Softmax", {4, length}));
  const KernelCache::Usage usage = cache->usage();
  EXPECT_LE(usage.levels[0].bytes + usage.levels[1].bytes, 100 * kKiB);
  EXPECT_GT(usage.levels[0].evictions, 400);
  EXPECT_EQ(usage.compiles, 1);
}

TEST(KernelCache, WithNoRoomAtAllStillServes) {
  EXPECT_EQ(RunOnOneElement(*Get(*NewCache(0), Request("Neg", {1})).executable, 2), -2);
}

}  // namespace
}  // namespace opkiln::test
