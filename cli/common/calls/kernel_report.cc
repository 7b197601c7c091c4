#include "cli/common/calls/kernel_report.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/common/io/text.h"

namespace opkiln::cli {

std::string FormatKernelReport(const absl::StatusOr<Result>& answer) {
  KernelReport report = KernelReportOf(answer.status());
  if (answer.ok() && answer->stats.profile) {
    report = {answer->stats.profile->warnings, answer->stats.profile->printed};
  }
  std::string text = std::move(report.printed);
  if (!text.empty() && text.back() != '\n') text += '\n';
  for (const std::string& finding : report.findings) {
    if (absl::StrContains(answer.status().message(), finding)) continue;
    absl::StrAppend(&text, "opkiln: ", Printable(finding), "\n");
  }
  return text;
}

}  // namespace opkiln::cli
