#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <future>
#include <latch>

#include "kernels/tensor/byte_size.h"
#include "service/host/buffer_pool.h"
#include "service/host/event_loop.h"
#include "service/host/limits.h"
#include "service/host/scheduling.h"
#include "service/host/workers.h"
#include "tests/support/matchers.h"
#include "tests/support/temporary_folder.h"

namespace opkiln::test {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(Workers, RunEveryItemOnceAndThenSayDone) {
  std::vector<int> runs(1000);
  std::promise<void> done;
  Workers workers(3);
  workers.Submit({.items = {.end = 1000, .batch = 7},
                  .run =
                      [&](int64_t begin, int64_t end) {
                        for (int64_t i = begin; i < end; ++i) ++runs[i];
                      },
                  .done = [&] { done.set_value(); }});
  done.get_future().wait();
  EXPECT_THAT(runs, Each(1));
}

TEST(Workers, AShortJobDoesNotWaitForALongOnesEnd) {
  std::atomic<bool> short_one_ran = false;
  std::promise<void> done;
  Workers workers(1);
  // Only the short job can end the long one.
  workers.Submit({.items = {.end = INT64_MAX / 2},
                  .run = [](int64_t, int64_t) {},
                  .done = [&] { done.set_value(); },
                  .cancelled = &short_one_ran});
  workers.Submit({.run = [&](int64_t, int64_t) { short_one_ran = true; }});
  done.get_future().wait();
  EXPECT_TRUE(short_one_ran);
}

TEST(Workers, BatchesThatYieldTakeTurnsAndNeverRunOnMoreThanTheThreads) {
  constexpr int kJobs = 6;
  std::atomic<int> started = 0;
  std::atomic<int> inside = 0;
  std::atomic<int> batches = 0;
  // No batch ends before each job has started one.
  const auto run = [&](int64_t begin, int64_t) {
    if (begin == 0) ++started;
    do {
      EXPECT_LE(++inside, 2);
      std::this_thread::yield();
      --inside;
    } while (Workers::Yield() && started < kJobs);
    ++batches;
  };
  Workers workers(2);
  for (int job = 0; job < kJobs; ++job) workers.Submit({.items = {.yields = true}, .run = run});
  workers.Finish();
  EXPECT_EQ(batches, kJobs);
}

TEST(Workers, AShortJobPassesEvenWhenNoMoreBatchesMayPause) {
  std::atomic<bool> short_one_ran = false;
  std::atomic<int> under_way = 0;
  std::atomic<int> done = 0;
  Workers workers(2, /*most_paused=*/1);
  for (int job = 0; job < 8; ++job) {
    workers.Submit({.items = {.end = 5, .yields = true},
                    .run =
                        [&](int64_t, int64_t) {
                          EXPECT_LE(++under_way, 3);
                          while (Workers::Yield()) std::this_thread::yield();
                          --under_way;
                        },
                    .done = [&] { ++done; },
                    .cancelled = &short_one_ran});
  }
  while (under_way < 3) std::this_thread::yield();
  workers.Submit({.run = [&](int64_t, int64_t) { short_one_ran = true; }});
  workers.Finish();
  EXPECT_EQ(done, 8);
}

TEST(Workers, EveryItemOfEveryStepRunsOnceWhileJobsPauseEachOther) {
  constexpr int kJobs = 12;
  constexpr int kSteps = 3;
  constexpr int kItems = 4;
  std::vector<std::atomic<int>> runs(size_t{kJobs} * kSteps * kItems);
  std::atomic<int> done = 0;
  Workers workers(3, /*most_paused=*/2);
  for (int job = 0; job < kJobs; ++job) {
    const auto items = [job](int step) {
      const int begin = (job * kSteps + step) * kItems;
      return Workers::Items{.begin = begin, .end = begin + kItems, .yields = (job + step) % 3 != 0};
    };
    workers.Submit({.items = items(0),
                    .run =
                        [&](int64_t item, int64_t) {
                          const Time end = Clock::now() + std::chrono::microseconds(item % 4 * 400);
                          while (Clock::now() < end) Workers::Yield();
                          ++runs[item];
                        },
                    .next =
                        [items, step = 0]() mutable {
                          return ++step < kSteps ? std::optional(items(step)) : std::nullopt;
                        },
                    .done = [&] { ++done; }});
  }
  workers.Finish();
  EXPECT_EQ(done, kJobs);
  EXPECT_THAT(std::vector<int>(runs.begin(), runs.end()), Each(1));
}

TEST(Workers, ThreadsShareOneJob) {
  std::latch both_inside(2);
  std::atomic<int> met = 0;
  Workers(2).Submit({.items = {.end = 2}, .run = [&](int64_t, int64_t) {
                       both_inside.arrive_and_wait();
                       ++met;
                     }});
  EXPECT_EQ(met, 2);
}

cpu_set_t CpusOfThread() {
  cpu_set_t cpus{};
  EXPECT_EQ(sched_getaffinity(0, sizeof(cpus), &cpus), 0);
  return cpus;
}

TEST(Scheduling, EachThreadHasAHomeOfItsOwnIfThereAreEnoughThreads) {
  const cpu_set_t all = CpusOfThread();
  const int count = CPU_COUNT(&all);
  const auto at_home = [&](int index, int threads) {
    return std::async(std::launch::async,
                      [&] {
                        std::optional<HomeCpu> home(std::in_place, index, threads);
                        const cpu_set_t held = CpusOfThread();
                        home.reset();
                        const cpu_set_t after = CpusOfThread();
                        EXPECT_TRUE(CPU_EQUAL(&after, &all));
                        return held;
                      })
        .get();
  };
  cpu_set_t homes{};
  for (int index = 0; index < count; ++index) {
    const cpu_set_t home = at_home(index, count);
    EXPECT_EQ(CPU_COUNT(&home), 1);
    CPU_OR(&homes, &homes, &home);
  }
  EXPECT_TRUE(CPU_EQUAL(&homes, &all));
  const cpu_set_t with_spare_cpus = at_home(0, count - 1);
  EXPECT_TRUE(CPU_EQUAL(&with_spare_cpus, &all));
}

TEST(Scheduling, MarksKeepTheShareOfTheCpuAndAnOperatorsPolicy) {
  const auto after = [](int policy, void (*mark)(const char*)) {
    return std::async(std::launch::async,
                      [=] {
                        const sched_param none{};
                        EXPECT_EQ(sched_setscheduler(0, policy, &none), 0);
                        EXPECT_EQ(setpriority(PRIO_PROCESS, 0, 19), 0);
                        mark("marked");
                        EXPECT_EQ(getpriority(PRIO_PROCESS, 0), 19);
                        return sched_getscheduler(0);
                      })
        .get();
  };
  EXPECT_EQ(after(SCHED_OTHER, MarkThreadPrompt), SCHED_OTHER);
  EXPECT_EQ(after(SCHED_OTHER, MarkThreadBulk), SCHED_BATCH);
  EXPECT_EQ(after(SCHED_IDLE, MarkThreadPrompt), SCHED_IDLE);
  EXPECT_EQ(after(SCHED_IDLE, MarkThreadBulk), SCHED_IDLE);
}

TEST(BufferPool, ReusesALargeBuffer) {
  BufferPool pool(64 * kMiB);
  Must(pool.Allocate(4 * kMiB)).data()[100] = std::byte{42};
  EXPECT_EQ(Must(pool.Allocate(4 * kMiB - 5)).data()[100], std::byte{42});
  EXPECT_EQ(pool.mapped_bytes(), 4 * kMiB);
}

TEST(BufferPool, GivesUpIdleBuffersForItsBudgetAndWithTime) {
  BufferPool pool(10 * kMiB);
  for (int64_t size = 1; size <= 8; ++size) {
    const Buffer buffer = Must(pool.Allocate(size * kMiB));
    EXPECT_LE(pool.mapped_bytes(), 10 * kMiB);
  }
  const Buffer held = Must(pool.Allocate(kMiB));
  pool.Trim(Clock::now());
  EXPECT_EQ(pool.mapped_bytes(), kMiB);
}

TEST(BufferPool, MoreThanTheHostHasIsAnError) {
  EXPECT_THAT(BufferPool(0).Allocate(int64_t{1} << 60),
              Fails(absl::StatusCode::kResourceExhausted, "no room"));
}

TEST(EventLoop, WakesOnceForABatchAndRunsItInOrder) {
  int wakes = 0;
  std::vector<int> order;
  EventLoop loop([&] { ++wakes; });
  for (int i = 0; i < 3; ++i) loop.Post([&, i] { order.push_back(i); });
  loop.RunPosted();
  EXPECT_EQ(wakes, 1);
  EXPECT_THAT(order, ElementsAre(0, 1, 2));
}

TEST(EventLoop, RingsOnlyTimersThatAreDueAndStillThere) {
  EventLoop loop(nullptr);
  std::string rung;
  const Time later = Clock::now() + std::chrono::hours(1);
  EventLoop::Timer due(loop, [&] { rung += "due"; });
  EventLoop::Timer moved(loop, [&] { rung += "moved"; });
  due.Set(Clock::now());
  moved.Set(Clock::now());
  moved.Set(later);
  EventLoop::Timer(loop, [&] { rung += "destroyed"; }).Set(Clock::now());
  EXPECT_EQ(loop.RunTimers(), later);
  EXPECT_EQ(rung, "due");
}

TEST(Limits, FollowTheTightestVersion2Group) {
  const TemporaryFolder root;
  root.Write("proc/self/cgroup", "0::/pod/container\n");
  root.Write("sys/fs/cgroup/pod/memory.max", "1048576\n");
  root.Write("sys/fs/cgroup/pod/container/memory.max", "max\n");
  root.Write("sys/fs/cgroup/pod/container/cpu.max", "50000 100000\n");
  EXPECT_EQ(UsableMemoryBytes(root.path()), kMiB);
  EXPECT_EQ(UsableCpus(root.path()), 1);
}

TEST(Limits, StayUnderTheLevelAtWhichAGroupIsThrottled) {
  const TemporaryFolder root;
  root.Write("proc/self/cgroup", "0::/unit\n");
  root.Write("sys/fs/cgroup/unit/memory.max", "4194304\n");
  root.Write("sys/fs/cgroup/unit/memory.high", "1048576\n");
  EXPECT_EQ(UsableMemoryBytes(root.path()), kMiB);
}

TEST(Limits, FollowVersion1Groups) {
  const TemporaryFolder root;
  root.Write("proc/self/cgroup", "4:memory:/job\n3:cpu,cpuacct:/job\n");
  root.Write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "2097152\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "100000\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(UsableMemoryBytes(root.path()), 2 * kMiB);
  EXPECT_EQ(UsableCpus(root.path()), 1);
}

TEST(Limits, WithoutAGroupAreTheHosts) {
  EXPECT_EQ(UsableMemoryBytes(TemporaryFolder().path()),
            sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

}  // namespace
}  // namespace opkiln::test
