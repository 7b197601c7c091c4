#include "absl/strings/str_cat.h"
#include "cli/load/report/reports.h"
#include "cli/load/report/tables.h"

namespace opkiln::cli::load {

std::string TextReport(const RunResults& results) {
  std::string text = FormatTable(SummaryTable(results));
  for (const Section& section : DetailSections(results)) {
    absl::StrAppend(&text, "\n", FormatTable(section.rows));
  }
  for (const std::string& warning : WarningsOf(results))
    absl::StrAppend(&text, "\n", warning, "\n");
  return text;
}

}  // namespace opkiln::cli::load
