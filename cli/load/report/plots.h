// What the HTML report plots.
#pragma once

#include <vector>

#include "cli/load/report/chart.h"
#include "cli/load/report/run_results.h"

namespace opkiln::cli::load {

std::vector<Chart> ChartsOf(const RunResults& results);

}  // namespace opkiln::cli::load
