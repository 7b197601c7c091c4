// The forms of a report. Each ends with a line break.
#pragma once

#include <string>

#include "cli/load/report/run_results.h"

namespace opkiln::cli::load {

std::string TextReport(const RunResults& results);

// docs/load-testing.md lists the keys.
std::string JsonReport(const RunResults& results);

// One page with plots, which has no script and fetches nothing.
std::string HtmlReport(const RunResults& results);

}  // namespace opkiln::cli::load
