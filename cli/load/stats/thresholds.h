// Whether a run passed.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/load/stats/tally.h"
#include "cli/load/workload/mix.h"

namespace opkiln::cli::load {

struct Verdict {
  std::string threshold;  // A key of a scenario, such as "max_p99".
  std::string finding;    // A sentence that holds the figure and the limit.
  // OK if the threshold was met. If failed calls broke it, this is their commonest code.
  absl::StatusCode code = absl::StatusCode::kOk;

  bool passed() const { return code == absl::StatusCode::kOk; }
};

// Judges wrong results, errors and latencies, which are all that a higher rate can break.
std::vector<Verdict> JudgeQuality(const Settings& settings, const Mix& mix,
                                  const Measurement& measurement);

Verdict JudgeRate(double min_rate, double goodput);

// Names every verdict that failed.
absl::Status CombineVerdicts(const std::vector<Verdict>& verdicts);

}  // namespace opkiln::cli::load
