// All that a report tells, in any of its forms.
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

struct Findings {
  std::string description;
  std::string target;  // Empty for a server in this process.
  Settings settings;
  Mix mix;
  std::vector<CheckMethod> check_methods;  // Of each entry.

  // Of a sweep, this is the highest step that passed, or else the last.
  Measurement measurement;
  std::vector<SweepStep> steps;  // In the order in which they ran.
  std::optional<double> best_rate;

  std::vector<Verdict> verdicts;
  bool interrupted = false;
  int64_t peak_memory_bytes = 0;  // Of this whole process.
};

// What a reader must know before trusting the figures, as sentences.
std::vector<std::string> WarningsOf(const Findings& findings);

// Whether the generator fell behind at the lowest rate that failed, so that the server might do
// more.
bool SweepEndedBehind(const Findings& findings);

}  // namespace opkiln::cli::load
