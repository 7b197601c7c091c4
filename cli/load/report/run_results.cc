#include "cli/load/report/run_results.h"

#include "absl/strings/str_cat.h"
#include "cli/common/io/text.h"
#include "cli/load/stats/format.h"

namespace opkiln::cli::load {

std::vector<std::string> WarningsOf(const RunResults& results) {
  std::vector<std::string> warnings;
  if (results.interrupted) warnings.emplace_back("The run was interrupted.");

  const Measurement& measurement = results.measurement;
  const Tally total = measurement.Total();
  if (results.settings.open_loop() && FellBehind(total)) {
    warnings.push_back(absl::StrCat(
        "The generator fell behind: 1% of calls left ", FormatQuantile(total.send_delay, 0.99),
        " late or more", total.unsent > 0 ? absl::StrCat(", and ", total.unsent, " never did") : "",
        ". It was short of CPU, or its streams were full. Latencies include the delay."));
  }
  if (SweepEndedBehind(results)) {
    warnings.emplace_back(
        "The generator fell behind at the lowest rate that failed, so the limit may be its own.");
  }
  for (size_t i = 0; i < results.mix.size() && results.settings.check; ++i) {
    const std::string name = absl::StrCat("\"", Printable(results.mix[i].name), "\"");
    const CheckCoverage& check = results.checks[i];
    if (check.method == CheckMethod::kRepeatable) {
      warnings.push_back(absl::StrCat(
          name, " has no reference, so its results were only compared with its first: ",
          Printable(check.why_no_reference), "."));
    }
    if (check.graph_was_replaced) {
      warnings.push_back(name +
                         " was replaced during the run. The new graph has no reference, so its "
                         "results were only compared with its first.");
    }
  }
  return warnings;
}

bool SweepEndedBehind(const RunResults& results) {
  const Measurement* lowest = nullptr;
  for (const SweepStep& step : results.steps) {
    if (!step.passed && (!lowest || step.measurement.rate < lowest->rate))
      lowest = &step.measurement;
  }
  return lowest != nullptr && FellBehind(lowest->Total());
}

}  // namespace opkiln::cli::load
