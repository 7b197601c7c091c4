#include "cli/load/report/plots.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "cli/common/io/text.h"
#include "cli/load/stats/format.h"

namespace opkiln::cli::load {
namespace {

std::string FormatSeconds(double seconds) { return FormatDuration(Seconds(seconds)); }

// Short enough for the margin of a chart.
std::string FormatShortRate(double rate) {
  if (rate >= 1e6) return absl::StrFormat("%.4gM/s", rate / 1e6);
  return rate >= 1e3 ? absl::StrFormat("%.4gk/s", rate / 1e3) : FormatRate(rate);
}

Axis TimeAxis() {
  return {"when calls ended", false,
          [](double seconds) { return absl::StrFormat("%g s", seconds); }};
}
Axis LatencyAxis() { return {"", true, FormatSeconds}; }
Axis RateAxis(std::string title = "") { return {std::move(title), false, FormatShortRate}; }

double SecondsAt(const Histogram& histogram, double fraction) {
  return histogram.count() == 0 ? NAN : Seconds(histogram.Quantile(fraction)).count();
}

// A point for each interval of the timeline. `figure` is given its tally and its length in seconds.
template <typename Figure>
std::vector<Point> OverTime(const Measurement& measurement, Figure figure) {
  const double width = Seconds(measurement.timeline.width()).count();
  const std::vector<Tally>& intervals = measurement.timeline.intervals();
  std::vector<Point> points;
  for (size_t i = 0; i < intervals.size(); ++i) {
    const double start = static_cast<double>(i) * width;
    const double length = std::min(width, measurement.elapsed.count() - start);
    // A sliver at the end holds too few calls for a figure of its own.
    if (i > 0 && length < width / 4) break;
    points.push_back({start + length / 2, figure(intervals[i], length)});
  }
  return points;
}

Series Level(const char* name, double y, double from, double to) {
  return {name, Colour::kGrey, {{from, y}, {to, y}}, /*dashed=*/true};
}

void AddLimit(const Settings& settings, double from, double to, Chart& chart) {
  if (!settings.max_p99) return;
  chart.series.push_back(Level("p99 limit", Seconds(*settings.max_p99).count(), from, to));
}

Chart ThroughputOverTime(const RunResults& results) {
  const Measurement& measurement = results.measurement;
  const Tally total = measurement.Total();
  Chart chart{"Throughput", TimeAxis(), RateAxis()};
  const auto add = [&](const char* name, Colour colour, auto count) {
    if (count(total) == 0 && !chart.series.empty()) return;
    const auto rate = [&](const Tally& tally, double seconds) { return count(tally) / seconds; };
    chart.series.push_back({name, colour, OverTime(measurement, rate)});
  };
  add("successes", Colour::kBlue, [](const Tally& tally) { return tally.successes(); });
  add("refusals", Colour::kOrange, [](const Tally& tally) { return tally.refusals(); });
  add("other errors", Colour::kRed,
      [](const Tally& tally) { return tally.errors() - tally.refusals(); });
  if (results.settings.open_loop()) {
    chart.series.push_back(Level("asked for", measurement.rate, 0, measurement.offering.count()));
  }
  return chart;
}

Chart LatencyOverTime(const RunResults& results) {
  Chart chart{"Latency of successes", TimeAxis(), LatencyAxis()};
  const auto add = [&](const char* name, Colour colour, double fraction) {
    const auto quantile = [&](const Tally& tally, double) {
      return SecondsAt(tally.latency, fraction);
    };
    chart.series.push_back({name, colour, OverTime(results.measurement, quantile)});
  };
  add("p50", Colour::kBlue, 0.5);
  add("p99", Colour::kOrange, 0.99);
  add("max", Colour::kPurple, 1);
  // The maximum is dashed, because with under 100 calls it equals the p99 and would hide it.
  chart.series.back().dashed = true;
  AddLimit(results.settings, 0, results.measurement.offering.count(), chart);
  return chart;
}

// x is how rare a latency is: 1 call in x took longer.
std::vector<Point> ByPercentile(const Histogram& histogram) {
  std::vector<Point> points;
  for (int tenths = 0; std::pow(10, tenths / 10.0) < histogram.count(); ++tenths) {
    const double rarity = std::pow(10, tenths / 10.0);
    points.push_back({rarity, SecondsAt(histogram, 1 - 1 / rarity)});
  }
  points.push_back({static_cast<double>(histogram.count()), SecondsAt(histogram, 1)});
  return points;
}

Chart LatencyByPercentile(const RunResults& results) {
  const Tally total = results.measurement.Total();
  const auto format = [](double rarity) {
    return absl::StrFormat("%.*g%%", std::max(static_cast<int>(std::log10(rarity)) + 2, 3),
                           100 - 100 / rarity);
  };
  Chart chart{"Latency by percentile",
              {"percentile", true, format},
              LatencyAxis(),
              {{"successes", Colour::kBlue, ByPercentile(total.latency)},
               {"refusals", Colour::kOrange, ByPercentile(total.refusal_latency)}}};
  if (results.settings.open_loop()) {
    chart.series.push_back({"send delay", Colour::kGrey, ByPercentile(total.send_delay)});
  }
  return chart;
}

std::vector<Chart> SweepCharts(const RunResults& results) {
  std::vector<const Measurement*> steps;
  steps.reserve(results.steps.size());
  for (const SweepStep& step : results.steps) steps.push_back(&step.measurement);
  std::ranges::sort(steps, {}, &Measurement::rate);

  Series p50{"p50", Colour::kBlue};
  Series p99{"p99", Colour::kOrange};
  Series delay{"send delay p99", Colour::kPurple};
  Series goodput{"goodput", Colour::kBlue};
  Series asked{"asked for", Colour::kGrey, {}, /*dashed=*/true};
  for (const Measurement* step : steps) {
    const Tally total = step->Total();
    p50.points.push_back({step->rate, SecondsAt(total.latency, 0.5)});
    p99.points.push_back({step->rate, SecondsAt(total.latency, 0.99)});
    delay.points.push_back({step->rate, SecondsAt(total.send_delay, 0.99)});
    goodput.points.push_back({step->rate, step->Goodput(total)});
    asked.points.push_back({step->rate, step->rate});
  }
  const Axis rate = RateAxis("rate asked for");
  Chart latency{"Sweep: latency", rate, LatencyAxis(), {delay, p99, p50}};
  AddLimit(results.settings, 0, steps.back()->rate, latency);
  return {latency, {"Sweep: goodput", rate, RateAxis(), {goodput, asked}}};
}

}  // namespace

std::vector<Chart> ChartsOf(const RunResults& results) {
  std::vector<Chart> charts;
  if (!results.steps.empty()) charts = SweepCharts(results);
  for (const auto plot : {ThroughputOverTime, LatencyOverTime, LatencyByPercentile}) {
    Chart& chart = charts.emplace_back(plot(results));
    if (results.settings.sweep) chart.title += " at " + FormatRate(results.measurement.rate);
  }
  return charts;
}

}  // namespace opkiln::cli::load
