#include "cli/load/report/tables.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/common/io/text.h"
#include "cli/load/stats/format.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln::cli::load {
namespace {

std::string DescribeLoad(const RunResults& results) {
  const Settings& settings = results.settings;
  const std::string pace = settings.open_loop()
                               ? absl::StrCat("open loop, ", NameOf(settings.arrivals), " at ",
                                              FormatRate(results.measurement.rate))
                               : absl::StrCat("closed loop, ", settings.concurrency, " in flight");
  return absl::StrCat(pace, ", ", settings.clients, " ",
                      settings.shared_memory ? "shared-memory" : NameOf(settings.transport),
                      settings.clients == 1 ? " client" : " clients");
}

std::string DescribeCheck(const RunResults& results, size_t entry) {
  const CheckMethod method = results.checks[entry].method;
  const Tally& tally = results.measurement.entries[entry];
  if (method != CheckMethod::kSampled) return std::string(NameOf(method));
  return absl::StrCat(NameOf(method), " ", tally.sampled, " of ", tally.checked);
}

Table LatencyTable(const RunResults& results, const Tally& total) {
  Table rows{{"latency"}};
  for (const Percentile& percentile : kPercentiles) rows[0].emplace_back(percentile.name);
  const auto add = [&](const char* name, const Histogram& histogram) {
    std::vector<std::string>& row = rows.emplace_back(1, name);
    for (const Percentile& percentile : kPercentiles) {
      row.push_back(FormatQuantile(histogram, percentile.fraction));
    }
  };
  add("successes", total.latency);
  if (total.refusals() > 0) add("refusals", total.refusal_latency);
  if (results.settings.open_loop()) add("send delay", total.send_delay);
  return rows;
}

// Adds the columns that the tables of a mix and of a sweep share.
void AddFigureHeadings(std::vector<std::string>& row) {
  row.insert(row.end(), {"requests", "errors", "goodput", "p50", "p99", "max"});
}

void AddFigures(const Measurement& measurement, const Tally& tally, std::vector<std::string>& row) {
  row.insert(row.end(), {absl::StrCat(tally.requests()), absl::StrCat(tally.errors()),
                         FormatRate(measurement.Goodput(tally)), FormatQuantile(tally.latency, 0.5),
                         FormatQuantile(tally.latency, 0.99), FormatQuantile(tally.latency, 1)});
}

Table MixTable(const RunResults& results) {
  Table rows{{"entry"}};
  AddFigureHeadings(rows[0]);
  if (results.settings.check) rows[0].emplace_back("check");
  for (size_t i = 0; i < results.mix.size(); ++i) {
    std::vector<std::string>& row = rows.emplace_back(1, Printable(results.mix[i].name));
    AddFigures(results.measurement, results.measurement.entries[i], row);
    if (results.settings.check) row.push_back(DescribeCheck(results, i));
  }
  return rows;
}

Table SweepTable(const RunResults& results) {
  Table rows{{"rate"}};
  AddFigureHeadings(rows[0]);
  rows[0].insert(rows[0].end(), {"send delay p99", "verdict"});
  for (const SweepStep& step : results.steps) {
    const Tally total = step.measurement.Total();
    std::vector<std::string>& row = rows.emplace_back(1, FormatRate(step.measurement.rate));
    AddFigures(step.measurement, total, row);
    row.insert(row.end(), {FormatQuantile(total.send_delay, 0.99), step.passed ? "pass" : "FAIL"});
  }
  return rows;
}

Table ErrorTable(const Tally& total) {
  Table rows{{"code", "count", "example"}};
  for (const auto& [code, errors] : total.errors_by_code) {
    rows.push_back(
        {absl::StatusCodeToString(code), absl::StrCat(errors.count), Printable(errors.example)});
  }
  return rows;
}

Table VerdictTable(const RunResults& results) {
  Table rows{{"threshold", "verdict", "finding"}};
  for (const Verdict& verdict : results.verdicts) {
    rows.push_back({verdict.threshold, verdict.passed() ? "pass" : "FAIL", verdict.finding});
  }
  return rows;
}

}  // namespace

Table SummaryTable(const RunResults& results) {
  const Measurement& measurement = results.measurement;
  const Tally total = measurement.Total();
  Table rows{
      {"requests", absl::StrCat(total.requests(), " in ", FormatDuration(measurement.elapsed))},
      {"errors", absl::StrCat(total.errors())}};
  if (total.unsent > 0) rows.push_back({"never sent", absl::StrCat(total.unsent)});
  if (results.settings.open_loop())
    rows.push_back({"offered", FormatRate(measurement.OfferedRate(total))});
  rows.push_back({"goodput", FormatRate(measurement.Goodput(total))});
  rows.push_back({"payload", FormatBytes(std::llround(measurement.BytesPerSecond(total))) + "/s"});
  if (results.settings.sweep) {
    rows.push_back({"best rate", results.best_rate ? FormatRate(*results.best_rate) : "none"});
  }
  if (results.settings.check && results.mix.size() == 1) {
    rows.push_back({"check", DescribeCheck(results, 0)});
  }
  rows.push_back({"load", DescribeLoad(results)});
  rows.push_back(
      {"generator",
       absl::StrFormat("%.2f CPUs, %s at most%s", measurement.cpu_time / measurement.elapsed,
                       FormatBytes(results.peak_memory_bytes),
                       results.target.empty() ? ", its own server included" : "")});
  return rows;
}

std::vector<Section> DetailSections(const RunResults& results) {
  const Tally total = results.measurement.Total();
  std::vector<Section> sections{{"Latency", LatencyTable(results, total)}};
  if (results.mix.size() > 1) sections.push_back({"Mix", MixTable(results)});
  if (!results.steps.empty()) sections.push_back({"Sweep", SweepTable(results)});
  if (total.errors() > 0) sections.push_back({"Errors", ErrorTable(total)});
  sections.push_back({"Thresholds", VerdictTable(results)});
  return sections;
}

}  // namespace opkiln::cli::load
