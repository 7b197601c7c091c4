// The tables that the text report and the HTML report both show.
#pragma once

#include <string>
#include <vector>

#include "cli/common/io/text.h"
#include "cli/load/report/run_results.h"

namespace opkiln::cli::load {

// Names and values, with no heading.
Table SummaryTable(const RunResults& results);

struct Section {
  std::string title;
  Table rows;  // The first is the heading.
};

// The first section holds the latencies. Sections with nothing to show are left out.
std::vector<Section> DetailSections(const RunResults& results);

}  // namespace opkiln::cli::load
