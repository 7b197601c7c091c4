// From the outcomes of calls to figures, verdicts and plots.
#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "cli/load/report/chart.h"
#include "cli/load/report/run_results.h"
#include "cli/load/stats/histogram.h"
#include "cli/load/stats/tally.h"
#include "cli/load/stats/thresholds.h"
#include "gtest/gtest.h"
#include "tests/support/matchers.h"

namespace opkiln::cli::load {
namespace {

using std::chrono::milliseconds;
using std::chrono::nanoseconds;
using test::Fails;
using test::IsOk;
using testing::HasSubstr;
using testing::Not;

Tally Calls(int count, const Outcome& outcome) {
  Tally tally;
  for (int i = 0; i < count; ++i) tally.Add(outcome);
  return tally;
}

TEST(Histogram, MergedQuantilesAreWithinOnePercentAboveTheTrueOnes) {
  std::mt19937_64 random(1);
  std::array<Histogram, 2> halves;
  std::vector<int64_t> sorted(10'000);
  for (int64_t& value : sorted) {
    value = random() >> 24;
    value >>= random() % 40;
    halves[random() % 2].Add(nanoseconds(value));
  }
  std::ranges::sort(sorted);
  Histogram& all = halves[0];
  all.Merge(halves[1]);
  EXPECT_EQ(all.count(), 10'000);
  for (int sixteenths = 1; sixteenths <= 16; ++sixteenths) {
    const int64_t expected = sorted[625 * sixteenths - 1];
    EXPECT_GE(all.Quantile(sixteenths / 16.0).count(), expected);
    EXPECT_LE(all.Quantile(sixteenths / 16.0).count(), expected + expected / 100);
  }
  EXPECT_EQ(all.Quantile(1).count(), sorted.back());
  EXPECT_EQ(Histogram().Quantile(0.5).count(), 0);
}

TEST(Tally, QuickRefusalsDoNotFlatterTheLatencyOfSuccesses) {
  Tally tally = Calls(1, {.latency = milliseconds(80), .bytes = 5});
  tally.Merge(Calls(
      999,
      {.latency = milliseconds(1), .bytes = 5, .status = absl::ResourceExhaustedError("full")}));
  tally.Merge(Calls(7, {.latency = milliseconds(900), .status = absl::UnavailableError("gone")}));
  EXPECT_EQ(tally.latency.Quantile(0.5), milliseconds(80));
  EXPECT_EQ(tally.refusal_latency.max(), milliseconds(1));
  EXPECT_EQ(tally.requests(), 1007);
  EXPECT_EQ(tally.errors(), 1006);
  EXPECT_EQ(tally.bytes, 5);
  EXPECT_EQ(tally.errors_by_code.at(absl::StatusCode::kUnavailable).example, "gone");
}

TEST(Timeline, LongRunTakesFewIntervalsAndKeepsEachCallInItsOwn) {
  Timeline timeline;
  constexpr int kSeconds = 86'400;
  for (int second = 0; second < kSeconds; ++second)
    timeline.Add({.ended = std::chrono::seconds(second)});
  EXPECT_LE(timeline.intervals().size(), 160);
  const int64_t width = timeline.width() / std::chrono::seconds(1);
  int64_t left = kSeconds;
  for (const Tally& interval : timeline.intervals()) {
    EXPECT_EQ(interval.requests(), std::min(width, left));
    left -= interval.requests();
  }
  EXPECT_EQ(left, 0);
}

TEST(FellBehind, MeansUnsentCallsOrADelayThatShowsInTheLatency) {
  const auto sent = [](int delay, int latency) {
    return Calls(100, {.latency = milliseconds(latency), .send_delay = milliseconds(delay)});
  };
  EXPECT_FALSE(FellBehind(sent(1, 2)));
  EXPECT_FALSE(FellBehind(sent(5, 1000)));
  EXPECT_TRUE(FellBehind(sent(5, 10)));
  Tally refused = sent(5, 1000);
  refused.Add({.latency = milliseconds(6), .status = absl::ResourceExhaustedError("")});
  EXPECT_TRUE(FellBehind(refused));
  Tally punctual = sent(0, 1);
  punctual.unsent = 1;
  EXPECT_TRUE(FellBehind(punctual));
}

TEST(Sweep, BlamesTheGeneratorOnlyForTheLowestRateThatFailed) {
  const auto failed = [](double rate, int64_t unsent) {
    return SweepStep{{.rate = rate, .entries = {{.unsent = unsent}}}};
  };
  EXPECT_FALSE(SweepEndedBehind({.steps = {failed(200, 9), failed(150, 0)}}));
  EXPECT_TRUE(SweepEndedBehind({.steps = {failed(200, 0), failed(150, 9)}}));
}

absl::Status Judge(const Settings& settings, const Tally& tally) {
  return CombineVerdicts(JudgeQuality(settings, Mix(1), {.entries = {tally}}));
}

TEST(Thresholds, ErrorsAndUnsentCallsShareOneAllowance) {
  Tally tally = Calls(99, {});
  tally.Add({.status = absl::UnavailableError("gone")});
  EXPECT_THAT(Judge({}, tally), Fails(absl::StatusCode::kUnavailable, "1 of 100 requests failed"));
  EXPECT_THAT(Judge({.max_errors = 0.01}, tally), IsOk());
  tally.unsent = 1;
  EXPECT_THAT(Judge({.max_errors = 0.01}, tally),
              Fails(absl::StatusCode::kUnavailable, "1 more were never sent"));
}

TEST(Thresholds, NoAllowanceCoversAWrongResult) {
  const Tally tally = Calls(1, {.checked = true, .wrong = true, .status = absl::DataLossError("")});
  EXPECT_THAT(Judge({.check = true, .max_errors = 1}, tally),
              Fails(absl::StatusCode::kDataLoss, "1 of 1 checked"));
}

TEST(Thresholds, LatencyLimitIsOnTheP99AndNeedsASuccess) {
  const Settings settings{.max_p99 = milliseconds(10), .max_errors = 1};
  Tally tally = Calls(99, {.latency = milliseconds(1)});
  tally.Add({.latency = milliseconds(50)});
  EXPECT_THAT(Judge(settings, tally), IsOk());
  tally.Add({.latency = milliseconds(50)});
  EXPECT_THAT(Judge(settings, tally), Fails(absl::StatusCode::kFailedPrecondition, "was 50 ms"));
  EXPECT_THAT(Judge(settings, Calls(5, {.status = absl::ResourceExhaustedError("")})),
              Fails(absl::StatusCode::kFailedPrecondition, "no call succeeded"));
}

std::string Draw(std::vector<Point> points) {
  const auto format = [](double value) { return std::to_string(value); };
  return DrawChart(
      {"", {"", false, format}, {"", true, format}, {{"", Colour::kBlue, std::move(points)}}});
}

TEST(Chart, LineRunsFromCornerToCornerAndBreaksWhereThereIsNoValue) {
  EXPECT_THAT(Draw({{0, 1}, {2, 10}, {3, NAN}, {4, 100}}),
              HasSubstr("d=\"M66.0 246.0L289.0 128.0M512.0 10.0\""));
}

TEST(Chart, OnePointOrNoneStillDraws) {
  EXPECT_THAT(Draw({{0, 1}}), testing::AllOf(HasSubstr("<circle"), Not(HasSubstr("nan"))));
  EXPECT_THAT(Draw({{1, NAN}, {2, 0}}), HasSubstr("nothing to plot"));
}

}  // namespace
}  // namespace opkiln::cli::load
