// What the HTML report plots.
#pragma once

#include <vector>

#include "cli/load/report/chart.h"
#include "cli/load/report/findings.h"

namespace opkiln::cli::load {

std::vector<Chart> ChartsOf(const Findings& findings);

}  // namespace opkiln::cli::load
