#include <map>
#include <random>

#include "kernels/tensor/status.h"
#include "service/device/device_pool.h"
#include "service/device/handle_table.h"
#include "service/device/pace.h"
#include "service/device/rejection.h"
#include "service/exec/preparations.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;
using Admission = absl::StatusOr<std::unique_ptr<Device::Reservation>>;

class OneDevice : public testing::Test {
 protected:
  Admission Admit(Device::Demand demand, int64_t held_by_caller = 0) {
    return device_.Admit(
        demand, [&] { return held_by_caller; },
        [this, demand](const absl::Status& turn) {
          turns_.push_back(turn.ok() ? demand.bytes : -demand.bytes);
        });
  }

  Budget& budget() { return budget_; }
  Device& device() { return device_; }
  // The bytes of each waiting call as its turn came; negative if it was refused.
  const std::vector<int64_t>& turns() const { return turns_; }

 private:
  Budget budget_{6400, seconds(5)};
  Device device_{
      "test", DefaultSoc(), {.memory_bytes = 6400, .queue_calls = 2, .queue_bytes = 50}, budget_};
  std::vector<int64_t> turns_;
};

TEST_F(OneDevice, TensorThatGivesWayIsEvictedForACallAndItsPromiseIsWithdrawn) {
  auto load = Must(Admit({.bytes = 3000, .kept_bytes = 5000}));
  auto weight = load->Keep(3000);
  const auto promise = load->Promise(2000, 1000);
  load.reset();
  ASSERT_FALSE(Admit({4000}).ok());
  ASSERT_FALSE(Admit({.bytes = 3000, .kept_bytes = 3000}).ok());
  weight->GiveWay([&] { weight.reset(); });
  promise->GiveWay([] {});
  EXPECT_THAT(Admit({.bytes = 3000, .kept_bytes = 3000}), IsOk());
  ASSERT_NE(weight, nullptr);
  EXPECT_THAT(Admit({4000}), IsOk());
  EXPECT_EQ(weight, nullptr);
  EXPECT_EQ(device().usage().used, 0);
}

TEST_F(OneDevice, CallsThatWaitForMemoryRunInOrder) {
  auto first = Must(Admit({6000}));
  const auto second = Must(Admit({3000}));
  // It would fit now, but must not starve the one before it.
  const auto third = Must(Admit({300}));
  EXPECT_TRUE(second->waited() && third->waited());
  EXPECT_EQ(device().usage().queued, 2);
  first.reset();
  EXPECT_THAT(turns(), ElementsAre(3000, 300));
  EXPECT_EQ(device().usage().used, 3300);
  EXPECT_EQ(device().usage().peak, 6000);
}

TEST_F(OneDevice, ASmallCallPassesLargeOnesThatWait) {
  const auto running = Must(Admit({6000}));
  const auto waiting = Must(Admit({3000}));
  EXPECT_FALSE(Must(Admit({100}))->waited());
}

TEST_F(OneDevice, TheQueueIsBoundedInCallsAndInBytes) {
  const auto running = Must(Admit({6400}));
  const auto waiting = Must(Admit({.bytes = 200, .payload_bytes = 40}));
  EXPECT_EQ(RejectionOf(Admit({.bytes = 200, .payload_bytes = 11}).status()),
            Rejection::kQueueFull);
  auto last = Must(Admit({200}));
  const absl::Status full = Admit({200}).status();
  EXPECT_THAT(full, Fails(absl::StatusCode::kResourceExhausted, "--queue-depth"));
  EXPECT_GT(RetryAfterMs(full), 0);
  last.reset();
  EXPECT_THAT(Admit({200}), IsOk());
}

TEST_F(OneDevice, JobsThatWaitForAWorkerFillTheQueueToo) {
  device().AddJobs(3);
  EXPECT_EQ(RejectionOf(Admit({.bytes = 1, .needs_worker = true}).status()), Rejection::kQueueFull);
  EXPECT_THAT(Admit({1}), IsOk());
}

TEST_F(OneDevice, WhatCanNeverFitIsRefusedForGood) {
  const absl::Status status = Admit({6401}).status();
  EXPECT_EQ(RejectionOf(status), Rejection::kTooLarge);
  EXPECT_EQ(RetryAfterMs(status), 0);
}

TEST_F(OneDevice, ACallNeverWaitsForItsOwnStreamsUnreadResults) {
  const auto unread = Must(Admit({4000}));
  EXPECT_EQ(RejectionOf(Admit({3000}, 4000).status()), Rejection::kOwnStream);
}

TEST_F(OneDevice, AWaitingCallIsRefusedOnceResidentTensorsLeaveItNoRoom) {
  auto running = Must(Admit({5000}));
  const auto waiting = Must(Admit({3000}));
  auto kept = running->Keep(4000);
  EXPECT_THAT(turns(), ElementsAre(-3000));
  running.reset();
  EXPECT_EQ(device().usage().resident, 4000);
  kept.reset();
  EXPECT_EQ(device().usage().used, 0);
}

TEST_F(OneDevice, PromisedRoomIsOpenToCallsButNotToTensors) {
  auto promise = Must(Admit({.kept_bytes = 4000}))->Promise(4000);
  EXPECT_FALSE(Must(Admit({6400}))->waited());
  EXPECT_THAT(Admit({.bytes = 2401, .kept_bytes = 2401}),
              Fails(absl::StatusCode::kResourceExhausted, "packed copies"));
  // Two uploads that each fit cannot together take it.
  auto first = Must(Admit({.bytes = 2000, .kept_bytes = 2000}));
  const auto second = Must(Admit({.bytes = 2000, .kept_bytes = 2000}));
  EXPECT_TRUE(second->waited());
  promise.reset();
  EXPECT_THAT(turns(), ElementsAre(2000));
}

TEST_F(OneDevice, IdleCopiesGiveWayToACallThatCannotFitBesideThem) {
  const auto copies = std::make_shared<PreparedCopies>();
  for (const char* key : {"old", "busy", "new"}) {
    copies->Add({}, key, Buffer::Allocate(2000), *Must(Admit({2000})));
  }
  const auto in_use = copies->Find({}, "busy");
  EXPECT_THAT(Admit({400}), IsOk());
  EXPECT_EQ(device().usage().resident, 6000);
  EXPECT_FALSE(Must(Admit({2400}))->waited());
  EXPECT_EQ(copies->Find({}, "old"), nullptr);
  EXPECT_NE(copies->Find({}, "new"), nullptr);
  EXPECT_GT(RetryAfterMs(Admit({4401}).status()), 0);
  EXPECT_EQ(device().usage().resident, 2000);
}

TEST_F(OneDevice, AWarmCallFindsItsCopiesWithoutSearchingAndOnlyItsOwn) {
  constexpr int kWeights = 20;
  BufferAssignment memory{.buffers = {2 * kWeights, {.bytes = 64}}, .inputs = kWeights};
  std::vector<std::shared_ptr<const ResidentTensor>> weights;
  std::vector<Buffer> buffers(kWeights);
  for (int i = 0; i < kWeights; ++i) {
    memory.preparations.push_back({kWeights + i, {i}, "pack"});
    weights.push_back(std::make_shared<const ResidentTensor>());
    buffers.push_back(Buffer::Allocate(64));
  }
  const auto call = [&] { return Preparations(memory, weights, device()); };
  call().Keep(buffers, *Must(Admit({64 * kWeights})));
  EXPECT_EQ(call().searches(), kWeights);
  EXPECT_EQ(call().searches(), 0);
  for (int i = 0; i < kWeights; ++i) {
    EXPECT_EQ(call().Found()[i].data(), buffers[kWeights + i].data());
  }

  weights[7] = std::make_shared<const ResidentTensor>();
  memory.preparations[9].recipe = "transpose";
  EXPECT_EQ(call().missing_bytes(), 2 * 64);
  EXPECT_EQ(call().Found()[7].size() + call().Found()[9].size(), 0);

  // Hints keep no copy from being evicted.
  EXPECT_FALSE(Must(Admit({6400}))->waited());
  EXPECT_EQ(call().found_bytes(), 0);
}

TEST_F(OneDevice, AShortageCountsOnceItHasLastedAndOnlyAgainstOtherStreams) {
  const int mine = 0;
  const int other = 0;
  const Budget& budget = device().budget();
  const auto running = Must(Admit({.bytes = 6400, .stream = &other}));
  const Time start = Clock::now();
  EXPECT_FALSE(budget.IsShort(start));
  auto waiting = Must(Admit({.bytes = 200, .stream = &mine}));
  const Time later = Clock::now() + seconds(5);
  EXPECT_FALSE(budget.OthersWait(&other, start + seconds(4)));
  EXPECT_TRUE(budget.OthersWait(&other, later));
  EXPECT_FALSE(budget.OthersWait(&mine, later));
  waiting.reset();
  EXPECT_FALSE(budget.OthersWait(&other, later));
  ASSERT_FALSE(Admit({.bytes = 200, .payload_bytes = 51, .stream = &mine}).ok());
  EXPECT_TRUE(budget.OthersWait(&other, Clock::now() + seconds(5)));
  EXPECT_FALSE(budget.OthersWait(&other, Clock::now() + seconds(10)));
}

class SharedBudget : public testing::Test {
 protected:
  static constexpr int64_t kBytes = 10 * kGiB;

  Admission Admit(size_t index, int64_t bytes) {
    return device(index).Admit(
        {bytes}, [] { return 0; },
        [this, bytes](const absl::Status& turn) {
          EXPECT_THAT(turn, IsOk());
          turns_.push_back(bytes);
        });
  }
  Device& device(size_t index) { return *pool_.devices()[index]; }
  const DevicePool& pool() const { return pool_; }
  std::vector<int64_t>& turns() { return turns_; }

 private:
  DevicePool pool_{Must(DevicePool::ParseList("Ascend910B,Ascend910,Ascend310")),
                   {.queue_calls = 1000},
                   kBytes,
                   seconds(5)};
  std::vector<int64_t> turns_;
};

TEST_F(SharedBudget, ADeviceMayTakeAllOfItUpToItsSocsOwnMemory) {
  EXPECT_FALSE(Must(Admit(0, kBytes))->waited());
  EXPECT_EQ(RejectionOf(Admit(2, 8'000'000'001).status()), Rejection::kTooLarge);
  EXPECT_EQ(pool().total().capacity, kBytes);
}

TEST_F(SharedBudget, CallsOfAllDevicesTakeTurnsInOneOrder) {
  auto running = Must(Admit(0, 6 * kGiB));
  const auto large = Must(Admit(1, 7 * kGiB));
  const auto smaller = Must(Admit(0, 2 * kGiB));
  EXPECT_EQ(device(1).usage().queued, 1);
  running.reset();
  EXPECT_THAT(turns(), ElementsAre(7 * kGiB, 2 * kGiB));
}

TEST_F(SharedBudget, ResidentTensorsOfOneDeviceLowerTheOthersCapacity) {
  const auto kept = Must(Admit(0, 6 * kGiB))->Keep(6 * kGiB);
  EXPECT_EQ(device(0).usage().capacity, kBytes);
  EXPECT_EQ(device(1).usage().capacity, 4 * kGiB);
  EXPECT_THAT(Admit(1, 4 * kGiB + 1),
              Fails(absl::StatusCode::kResourceExhausted, "6 GiB of the 10 GiB that all devices"));
}

TEST_F(SharedBudget, EveryCallGetsItsTurnAndNoLimitIsEverPassed) {
  std::mt19937_64 random(1);
  std::vector<std::unique_ptr<Device::Reservation>> running;
  std::map<int64_t, std::unique_ptr<Device::Reservation>> waiting;  // By their bytes.
  for (int step = 0; step < 5000 || !running.empty(); ++step) {
    if (step < 5000 && random() % 2 == 0) {
      const auto bytes = static_cast<int64_t>(random() % (7 * kGiB) >> random() % 3);
      auto room = Must(Admit(random() % 3, bytes));
      (room->waited() ? waiting[bytes] : running.emplace_back()) = std::move(room);
    } else if (!running.empty()) {
      running.erase(running.begin() + static_cast<int64_t>(random() % running.size()));
    }
    for (int64_t bytes : std::exchange(turns(), {})) {
      running.push_back(std::move(waiting.extract(bytes).mapped()));
    }
    int64_t used = 0;
    for (const auto& room : running) used += room->bytes();
    ASSERT_EQ(pool().total().held.used(), used);
    ASSERT_LE(used, kBytes);
    ASSERT_TRUE(waiting.empty() || !running.empty());
  }
  EXPECT_LE(device(2).usage().peak, 8'000'000'000);
}

// Seconds until a client lags that moves these bytes a second, or 1000 if it never does.
int SecondsToLag(int64_t held, int64_t own, int64_t of_other_calls = 0) {
  Pace pace(seconds(30), {});
  int second = 0;
  while (!pace.lags() && second < 1000) {
    ++second;
    pace.Settle({Time() + seconds(second), second * own, second * (own + of_other_calls)}, held,
                true);
  }
  return second;
}

TEST(Pace, AsksForARateThatWouldMoveAllThatIsHeldWithinTheStallTimeout) {
  EXPECT_EQ(SecondsToLag(30 * kMiB, 0), 2);
  EXPECT_EQ(SecondsToLag(30 * kMiB, kMiB / 2), 4);
  EXPECT_EQ(SecondsToLag(30 * kMiB, kMiB), 1000);
  EXPECT_EQ(SecondsToLag(1024 * kGiB, 32 * kMiB), 1000);
  EXPECT_EQ(SecondsToLag(0, 0), 1000);
}

TEST(Pace, OtherCallsOfTheStreamKeepAnIdleOneAliveOnlyWhileTheyCanBeAheadOfIt) {
  EXPECT_EQ(SecondsToLag(30 * kMiB, 0, kMiB), 62);
  EXPECT_EQ(SecondsToLag(30 * kMiB, 0, 1), 3);
}

TEST(Pace, ABurstBuysOnlyThePatienceAndTheServersTimeIsFree) {
  Pace pace(seconds(30), {});
  pace.Settle({Time() + seconds(100), kGiB, kGiB}, 30 * kMiB, false);
  pace.Settle({Time() + seconds(105), kGiB, kGiB}, 30 * kMiB, true);
  EXPECT_FALSE(pace.lags());
  pace.Settle({Time() + seconds(106), kGiB, kGiB}, 30 * kMiB, true);
  EXPECT_TRUE(pace.lags());
}

TEST(Pace, AClientAtTheLeastRateMayTakeItsTimeOverOneMessage) {
  Pace pace(seconds(30), {});
  pace.Settle({Time() + seconds(10)}, 3 * kMiB, true);
  EXPECT_FALSE(pace.lags());
}

TEST_F(OneDevice, MemoryThatASlowClientLosesIsHeldForTheOldestCallThatCouldNotQueue) {
  auto slow = Must(Admit({6400}));
  const Device::Demand large{.bytes = 5000, .payload_bytes = 5000};
  EXPECT_EQ(RejectionOf(Admit(large).status()), Rejection::kQueueFull);
  const auto later = Must(Admit({6300}));
  device().HonourOldestClaim(Clock::now());
  slow.reset();
  EXPECT_THAT(turns(), ElementsAre());
  EXPECT_FALSE(Must(Admit({100}))->waited());
  EXPECT_FALSE(Must(Admit(large))->waited());
  EXPECT_THAT(turns(), ElementsAre(6300));
}

TEST_F(OneDevice, AClaimPassesNoOlderCallAndLapsesUnlessItIsRetried) {
  auto slow = Must(Admit({6400}));
  auto older = Must(Admit({6200}));
  EXPECT_FALSE(Admit({.bytes = 5000, .payload_bytes = 5000}).ok());
  const auto later = Must(Admit({6300}));
  device().HonourOldestClaim(Clock::now());
  slow.reset();
  device().HonourOldestClaim(Clock::now());
  older.reset();
  EXPECT_THAT(turns(), ElementsAre(6200));
  budget().ExpireClaims(Clock::now() + seconds(5));
  EXPECT_THAT(turns(), ElementsAre(6200, 6300));
}

TEST_F(OneDevice, EachUseRenewsAHandlesLease) {
  HandleTable handles;
  const Time start;
  const std::string handle =
      Must(handles.Add({.reservation = Must(Admit({100}))->Keep(100)}, seconds(10), start));
  EXPECT_THAT(handles.Use(handle, "", start + seconds(9)), IsOk());
  handles.Expire(start + seconds(18));
  EXPECT_EQ(device().usage().resident, 100);
  handles.Expire(start + seconds(19));
  EXPECT_EQ(device().usage().resident, 0);
  EXPECT_THAT(handles.Use(handle, "", start), Fails(absl::StatusCode::kNotFound, "lease ran out"));
}

TEST_F(OneDevice, AReleasedTensorStaysChargedWhileACallReadsIt) {
  HandleTable handles;
  const std::string handle =
      Must(handles.Add({.reservation = Must(Admit({100}))->Keep(100)}, seconds(1), Time()));
  auto in_use = Must(handles.Use(handle, "", Time()));
  EXPECT_TRUE(handles.Release(handle, ""));
  EXPECT_FALSE(handles.Release(handle, ""));
  EXPECT_EQ(device().usage().used, 100);
  in_use.reset();
  EXPECT_EQ(device().usage().used, 0);
}

TEST(Handles, AreBoundedAndBelongToOneProcess) {
  HandleTable handles(1);
  const std::string handle = Must(handles.Add({}, seconds(1), Time()));
  EXPECT_EQ(RejectionOf(handles.Add({}, seconds(1), Time()).status()), Rejection::kTooManyHandles);
  EXPECT_THAT(HandleTable().Use(handle, "", Time()), Fails(absl::StatusCode::kNotFound, "replica"));
}

TEST(DevicePool, PicksTheEmptiestDeviceOfTheSoc) {
  DevicePool pool(Must(DevicePool::ParseList("Ascend310, 910b:2")), {.memory_bytes = 100}, 0,
                  seconds(5));
  Device& first = *Must(pool.Pick(DefaultSoc()));
  const auto held = Must(first.Admit({10}, [] { return 0; }, nullptr));
  for (int i = 0; i < 3; ++i) {
    EXPECT_NE(Must(pool.Pick(DefaultSoc())), &first);
    EXPECT_EQ(&Must(pool.Pick(DefaultSoc()))->soc(), &DefaultSoc());
  }
  EXPECT_THAT(pool.Pick(*Must(FindSoc("Ascend910"))),
              Fails(absl::StatusCode::kNotFound, "Ascend310:0, Ascend910B:0, Ascend910B:1"));
  EXPECT_THAT(DevicePool::ParseList("Ascend310:0"), IsInvalid("from 1 to"));
}

}  // namespace
}  // namespace opkiln::test
