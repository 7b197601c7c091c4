// The results of a load run, from which the text, JSON and HTML reports are made.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/load/stats/tally.h"
#include "cli/load/stats/thresholds.h"
#include "cli/load/verify/checker.h"

namespace opkiln::cli::load {

struct SweepStep {
  Measurement measurement;
  bool passed = false;
};

struct RunResults {
  std::string description;
  std::string target;  // Empty for a server in this process.
  Settings settings;
  Mix mix;
  std::vector<CheckCoverage> checks;  // Of each entry.

  // In a sweep, this is the highest step that passed, or else the last step.
  Measurement measurement;
  std::vector<SweepStep> steps;  // In the order in which they ran.
  std::optional<double> best_rate;

  std::vector<Verdict> verdicts;
  bool interrupted = false;
  int64_t peak_memory_bytes = 0;  // Of this whole process.
};

// Returns sentences that a reader must see before trusting the figures.
std::vector<std::string> WarningsOf(const RunResults& results);

// Whether the generator fell behind at the lowest rate that failed, so that the server might do
// more.
bool SweepEndedBehind(const RunResults& results);

}  // namespace opkiln::cli::load
