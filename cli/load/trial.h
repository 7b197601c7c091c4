// The course of a run: the warm-up, then one period or a sweep, then the verdicts.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "cli/load/report/findings.h"
#include "opkiln/client.h"

namespace opkiln::cli::load {

// Runs the settings and the mix of `findings`, and fills in the rest. It fails only if the load
// could not start: a threshold that is missed is a verdict.
absl::Status RunTrial(const std::vector<Client>& clients, Findings& findings);

}  // namespace opkiln::cli::load
