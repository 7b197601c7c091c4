// Drives a load run: the warm-up, then one period or a sweep, then the verdicts.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "cli/load/report/run_results.h"
#include "cli/load/target.h"

namespace opkiln::cli::load {

// Runs the settings and the mix of `results`, and fills in the rest. It fails only if the load
// could not start: a threshold that is missed is a verdict.
absl::Status RunLoad(const Target& target, RunResults& results);

}  // namespace opkiln::cli::load
