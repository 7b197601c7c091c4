#include <bitset>
#include <functional>
#include <map>
#include <random>
#include <set>

#include "gtest/gtest.h"
#include "kernels/sim/chip.h"
#include "kernels/sim/queues.h"
#include "nlohmann/json.hpp"
#include "tests/support/matchers.h"

namespace opkiln::sim {
namespace {

using test::IsOk;
using test::Must;

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// A chip, and what it has found.
struct Bench {
  explicit Bench(Chip::Options options = {}) : chip(DefaultSoc(), findings, options) {}

  void Launch(int blocks, const std::function<void(Core&)>& body) {
    chip.BeginLaunch("a \"name\"\xff", {.blocks = blocks});
    for (int id = 0; id < blocks; ++id) {
      Core& core = chip.Start(id);
      body(core);
      chip.End(core);
    }
    chip.EndLaunch();
  }

  std::vector<std::string> found;
  Findings findings{{}, [this](const Finding& finding) { found.push_back(finding.ToString()); }};
  Chip chip;
};

// Each tile takes 100 cycles to copy in, 70 to compute and 30 to copy out.
void RunTiles(Core& core, int tiles, int buffers, int64_t device_bytes = 0) {
  TQue in =
      Must(TQue::Create(core, Space::kUnified, {Pipe::kMte2, Pipe::kVector}, buffers, 1000, 1));
  TQue out =
      Must(TQue::Create(core, Space::kUnified, {Pipe::kVector, Pipe::kMte3}, buffers, 1000, 1));
  const auto range = [&](const LocalTensor& tensor) { return Must(core.Locate("", "", tensor)); };
  const auto hand_over = [](TQue& queue, const LocalTensor& tensor) {
    EXPECT_THAT(queue.EnQue(tensor), IsOk());
    EXPECT_THAT(queue.DeQue().status(), IsOk());
  };
  for (int tile = 0; tile < tiles; ++tile) {
    const LocalTensor x = Must(in.AllocTensor());
    const LocalTensor y = Must(out.AllocTensor());
    core.Issue({Pipe::kMte2, "CopyIn", 100, {}, {range(x)}, device_bytes});
    hand_over(in, x);
    core.Issue({Pipe::kVector, "Exp", 70, {range(x)}, {range(y)}});
    hand_over(out, y);
    core.Issue({Pipe::kMte3, "CopyOut", 30, {range(y)}, {}, 0, device_bytes});
    EXPECT_THAT(in.FreeTensor(x), IsOk());
    EXPECT_THAT(out.FreeTensor(y), IsOk());
  }
}

Profile ProfileOf(int blocks, int tiles, int buffers, int64_t device_bytes = 0) {
  Bench bench({.trace = true});
  bench.Launch(blocks, [&](Core& core) { RunTiles(core, tiles, buffers, device_bytes); });
  EXPECT_THAT(bench.found, IsEmpty());
  return bench.chip.Finish();
}

TEST(RangeSet, AgreesWithABitForEachByte) {
  constexpr int kBytes = 48;
  std::mt19937 random(1);
  const auto draw = [&] {
    const auto [begin, end] = std::minmax({random() % kBytes, random() % kBytes});
    return Range{static_cast<int64_t>(begin), static_cast<int64_t>(end)};
  };
  const auto bits_of = [](Range r) {
    return std::bitset<kBytes>((1ULL << r.end) - (1ULL << r.begin));
  };
  RangeSet set;
  std::bitset<kBytes> bits;
  for (int step = 0; step < 5000; ++step) {
    Range change = draw();
    change.end = std::min(change.end, change.begin + 8);
    const bool adds = random() % 3 != 0;
    adds ? set.Add(change) : set.Remove(change);
    bits = adds ? bits | bits_of(change) : bits & ~bits_of(change);
    const Range asked = draw();
    std::bitset<kBytes> gaps;
    for (const Range& gap : set.Gaps(asked)) gaps |= bits_of(gap);
    ASSERT_EQ(gaps, bits_of(asked) & ~bits);
    ASSERT_EQ(set.Contains(asked), gaps.none());
  }
}

TEST(Core, SingleBuffersMakeEachCopyWaitForTheComputeBefore) {
  const Profile profile = ProfileOf(1, 10, 1);
  EXPECT_EQ(profile.cycles, 10 * (100 + 70) + 30);
  EXPECT_EQ(profile.buffer_peak_bytes, 2 * 1024);
}

TEST(Core, DoubleBuffersKeepTheSlowestPipeBusy) {
  const Profile profile = ProfileOf(1, 10, 2);
  EXPECT_EQ(profile.cycles, 10 * 100 + 70 + 30);
  EXPECT_EQ(profile.limiting_pipe, Pipe::kMte2);
  EXPECT_THAT(profile.busy_cycles, ElementsAre(1000, 700, 0, 300, 0, 0, 0));
  EXPECT_EQ(profile.buffer_peak_bytes, 4 * 1024);
  EXPECT_EQ(profile.buffer_capacity_bytes, 192 * 1024);
}

TEST(Core, AScalarInstructionHoldsUpEveryLaterOne) {
  Bench().Launch(1, [](Core& core) {
    core.Issue({Pipe::kVector, "a", 50});
    core.Issue({Pipe::kScalar, "b", 20});
    core.Issue({Pipe::kMte2, "c", 40});
    EXPECT_EQ(core.pipes().end_cycle(), 60);
    core.Drain("");
    core.Issue({Pipe::kMte3, "d", 5});
    EXPECT_EQ(core.pipes().end_cycle(), 65);
  });
}

// Keeps, for each pipe, the set of all accesses that are sure to end before its next one starts.
class RaceOracle {
 public:
  struct Access {
    Pipe pipe;
    Range range;
    bool writes;
  };

  void Order(Pipe from, Pipe to) {
    const std::set<size_t> known = ended_[from];
    ended_[to].insert(known.begin(), known.end());
    for (size_t i = 0; i < done_.size(); ++i) {
      if (done_[i].pipe == from) ended_[to].insert(i);
    }
  }

  // Whether it races with an earlier one.
  bool Add(const Access& next) {
    bool races = false;
    for (size_t i = 0; i < done_.size(); ++i) {
      races |= done_[i].range.Overlaps(next.range) && (done_[i].writes || next.writes) &&
               !ended_[next.pipe].contains(i);
    }
    done_.push_back(next);
    return races;
  }

 private:
  std::vector<Access> done_;
  std::map<Pipe, std::set<size_t>> ended_;
};

TEST(Core, FindsARaceExactlyWhenNoChainOfSignalsOrdersTwoAccesses) {
  constexpr std::array kUsed{Pipe::kMte2, Pipe::kVector, Pipe::kMte3, Pipe::kMte1};
  std::mt19937 random(1);
  std::array<int, 2> verdicts{};
  for (int round = 0; round < 3000; ++round) {
    Bench bench({.has_auto_sync = false});
    bool races = false;
    bench.Launch(1, [&](Core& core) {
      RaceOracle oracle;
      for (int step = 0; step < 40 && !races; ++step) {
        const Pipe pipe = kUsed[random() % kUsed.size()];
        if (random() % 6 != 0) {
          const Pipe to = kUsed[random() % kUsed.size()];
          core.Order("", pipe, to);
          oracle.Order(pipe, to);
          continue;
        }
        const auto begin = static_cast<int64_t>(random() % 24);
        const RaceOracle::Access next{
            pipe, {begin, begin + 1 + static_cast<int64_t>(random() % 12)}, random() % 2 == 0};
        races = oracle.Add(next);
        Instruction instruction{pipe};
        (next.writes ? instruction.writes : instruction.reads) = {&next.range, 1};
        core.Issue(instruction);
        ASSERT_EQ(!bench.found.empty(), races) << "round " << round << ", step " << step;
      }
    });
    ++verdicts.at(races ? 1 : 0);
  }
  EXPECT_THAT(verdicts, testing::Each(testing::Gt(500)));
}

TEST(Chip, CoresRunSideBySideAndFurtherBlocksWait) {
  EXPECT_EQ(ProfileOf(48, 1, 1).cycles, 200);
  EXPECT_EQ(ProfileOf(49, 1, 1).cycles, 400);
  EXPECT_EQ(ProfileOf(49, 1, 1).cores, 48);
}

TEST(Chip, LaunchesRunOneAfterAnother) {
  Bench bench;
  for (const int blocks : {3, 2}) bench.Launch(blocks, [](Core& core) { RunTiles(core, 1, 1); });
  const Chip& chip = bench.chip;
  EXPECT_EQ(chip.Finish().cycles, 400);
  EXPECT_EQ(chip.Finish().cores, 3);
  EXPECT_EQ(chip.Finish().trace, "");
}

TEST(Chip, CopiesInAndOutTogetherStayWithinTheBandwidth) {
  const double seconds = static_cast<double>(ProfileOf(48, 100, 2, 8192).cycles) / 1850e6;
  EXPECT_NEAR(48 * 100 * 2 * 8192 / seconds, 1.59e12, 0.01e12);
}

TEST(Chip, BandwidthThatSingleBuffersLeaveIdleIsLost) {
  // Each copy takes 455 cycles of a core's share.
  EXPECT_EQ(ProfileOf(48, 1000, 1, 8192).cycles, 1000 * (2 * 455 + 70));
  EXPECT_EQ(ProfileOf(48, 1000, 2, 8192).cycles, 1000 * 2 * 455 + 70);
}

TEST(Trace, HasALaneForEachPipeOfEachCoreAndEndsWithTheProfile) {
  const Profile profile = ProfileOf(3, 4, 2);
  const auto trace = nlohmann::json::parse(profile.trace);
  int lanes = 0;
  int instructions = 0;
  double end = 0;
  for (const auto& event : trace["traceEvents"]) {
    lanes += event["name"] == "thread_name" ? 1 : 0;
    if (event["ph"] != "X" || event.contains("cat")) continue;
    ++instructions;
    end = std::max(end, event["ts"].get<double>() + event["dur"].get<double>());
  }
  EXPECT_EQ(lanes, 3 * 7);
  EXPECT_EQ(instructions, 3 * 4 * 3);
  EXPECT_NEAR(end * 1850, static_cast<double>(profile.cycles), 0.01);
  EXPECT_EQ(trace["otherData"]["instructions_left_out"], 0);
}

TEST(Trace, IsCutOnEveryCoreAlikeAndSaysSo) {
  const Profile profile = ProfileOf(48, 400, 2);
  EXPECT_LE(std::ssize(profile.trace), Trace::kMostBytes);
  const auto trace = nlohmann::json::parse(profile.trace);
  std::set<int> shown;
  int instructions = 0;
  int cuts = 0;
  for (const auto& event : trace["traceEvents"]) {
    cuts += event["name"] == "the trace was cut here" ? 1 : 0;
    if (event["ph"] != "X" || event.contains("cat")) continue;
    ++instructions;
    shown.insert(event["pid"].get<int>());
  }
  EXPECT_EQ(shown.size(), 48);
  EXPECT_EQ(cuts, 48);
  EXPECT_EQ(trace["otherData"]["instructions_left_out"], 48 * 400 * 3 - instructions);
}

TEST(LocalMemory, HoldsExactlyTheSocsBytes) {
  Bench().Launch(1, [](Core& core) {
    EXPECT_THAT(TQue::Create(core, Space::kUnified, {}, 2, 96 * 1024, 1), IsOk());
    core.set_site({"k.cpp", 7});
    EXPECT_THAT(
        InitBuffer(core, Space::kUnified, 1),
        test::Fails(
            absl::StatusCode::kFailedPrecondition,
            "k.cpp:7: InitBuffer needs 196640 bytes of unified buffer; Ascend910B has 196608"));
  });
}

TEST(LocalMemory, AStaleTensorStaysDeadWhenItsBufferIsAllocatedAgain) {
  Bench bench;
  bench.Launch(1, [](Core& core) {
    TQue queue = Must(TQue::Create(core, Space::kUnified, {}, 1, 64, 1));
    const LocalTensor old = Must(queue.AllocTensor());
    const Range range = Must(core.Locate("Fill", "writes", old));
    std::ranges::fill(core.memory().NewMarks(range), kWritten);
    EXPECT_THAT(queue.FreeTensor(old), IsOk());
    EXPECT_TRUE(core.CheckLive("Fill", Must(queue.AllocTensor())));
    EXPECT_FALSE(core.CheckLive("Fill", old));
    EXPECT_TRUE(core.memory().IsAll(range, kUnwritten));
  });
  EXPECT_THAT(bench.found, ElementsAre(HasSubstr("after FreeTensor")));
}

}  // namespace
}  // namespace opkiln::sim
