// The tables that the text report and the HTML report both show.
#pragma once

#include <string>
#include <vector>

#include "cli/common/io/text.h"
#include "cli/load/report/findings.h"

namespace opkiln::cli::load {

// Names and values, with no heading.
Table SummaryTable(const Findings& findings);

struct Section {
  std::string title;
  Table rows;  // The first is the heading.
};

// The first is of latencies. It leaves out those that would tell nothing.
std::vector<Section> DetailSections(const Findings& findings);

}  // namespace opkiln::cli::load
