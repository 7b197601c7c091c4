// The forms of a report. Each ends with a line break.
#pragma once

#include <string>

#include "cli/load/report/findings.h"

namespace opkiln::cli::load {

std::string TextReport(const Findings& findings);

// docs/load-testing.md lists the keys.
std::string JsonReport(const Findings& findings);

// One page with plots, which has no script and fetches nothing.
std::string HtmlReport(const Findings& findings);

}  // namespace opkiln::cli::load
