// Reports the outcomes of a case file, for people and for CI systems.
#pragma once

#include <string>
#include <vector>

#include "cli/check/case_run.h"

namespace opkiln::cli::check {

// A row for each outcome, followed by the cause of each one that did not pass.
std::string TextReport(const std::vector<Outcome>& outcomes);

// JUnit's XML.
std::string JunitReport(const std::string& suite, const std::vector<Outcome>& outcomes);

}  // namespace opkiln::cli::check
