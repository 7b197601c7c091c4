#include "absl/strings/str_cat.h"
#include "cli/load/report/reports.h"
#include "cli/load/report/tables.h"

namespace opkiln::cli::load {

std::string TextReport(const Findings& findings) {
  std::string text = FormatTable(SummaryTable(findings));
  for (const Section& section : DetailSections(findings)) {
    absl::StrAppend(&text, "\n", FormatTable(section.rows));
  }
  for (const std::string& warning : WarningsOf(findings))
    absl::StrAppend(&text, "\n", warning, "\n");
  return text;
}

}  // namespace opkiln::cli::load
