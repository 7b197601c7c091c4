#include "cli/load/load_run.h"

#include <sys/resource.h>

#include <algorithm>

#include "cli/common/io/text.h"
#include "cli/load/generator/generator.h"
#include "cli/load/generator/interrupt.h"
#include "cli/load/stats/format.h"
#include "cli/load/sweep.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::load {
namespace {

void RunSweep(Generator& generator, double first_rate, RunResults& results) {
  const Settings& settings = results.settings;
  // Fewer calls than this say nothing of a p99.
  constexpr double kFewestCalls = 10;
  for (Sweep sweep(first_rate, kFewestCalls / Seconds(settings.duration).count()); sweep.next();) {
    const std::string title =
        absl::StrCat("step ", results.steps.size() + 1, " at ", FormatRate(*sweep.next()));
    const Measurement step = generator.Run(*sweep.next(), settings.duration, title);
    const bool is_wrong = step.Total().wrong > 0;
    if (!results.best_rate || is_wrong) results.measurement = step;
    // A step that was cut short proves nothing about its rate.
    if (Interrupted()) return;

    const bool passed = CombineVerdicts(JudgeQuality(settings, results.mix, step)).ok();
    results.steps.push_back({step, passed});
    if (is_wrong) return;
    if (passed) {
      results.best_rate = step.rate;
      results.measurement = step;
    }
    sweep.Record(passed);
  }
}

int64_t PeakMemoryBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * kKiB;
}

}  // namespace

absl::Status RunLoad(const Target& target, RunResults& results) {
  const Settings& settings = results.settings;
  CatchInterrupts();
  ASSIGN_OR_RETURN(const auto generator, Generator::Start(settings, results.mix, target));

  constexpr double kFirstRateOfSweep = 100;
  const double rate = settings.sweep && settings.rate == 0 ? kFirstRateOfSweep : settings.rate;
  if (settings.warmup.count() > 0) {
    const Tally warmup = generator->Run(rate, settings.warmup, "warming up").Total();
    if (warmup.wrong > 0) {
      const std::string& example = warmup.errors_by_code.at(absl::StatusCode::kDataLoss).example;
      return absl::DataLossError(absl::StrCat("in the warm-up: ", Printable(example)));
    }
  }
  if (Interrupted()) return absl::CancelledError("interrupted before anything was measured");

  if (settings.sweep) {
    RunSweep(*generator, rate, results);
  } else {
    results.measurement = generator->Run(rate, settings.duration, "measuring");
  }
  results.peak_memory_bytes = PeakMemoryBytes();

  const absl::Status postponed = generator->CheckPostponed();
  results.interrupted = Interrupted();
  for (size_t i = 0; i < results.mix.size(); ++i)
    results.checks.push_back(generator->check_coverage(i));
  const Measurement& measurement = results.measurement;
  results.verdicts = JudgeQuality(settings, results.mix, measurement);
  if (!postponed.ok()) {
    *std::ranges::find(results.verdicts, "check", &Verdict::threshold) = {
        "check", std::string(postponed.message()), postponed.code()};
  }
  if (settings.min_rate > 0) {
    results.verdicts.push_back(
        JudgeRate(settings.min_rate, measurement.Goodput(measurement.Total())));
  }
  if (settings.sweep && !results.best_rate) {
    results.verdicts.push_back({"sweep", "no rate passed", absl::StatusCode::kFailedPrecondition});
  }
  return absl::OkStatus();
}

}  // namespace opkiln::cli::load
