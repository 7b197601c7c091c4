#include "kernels/tensor/kernel_report.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace opkiln {
namespace {

constexpr absl::string_view kFindingsPayload = "opkiln/findings";
constexpr absl::string_view kPrintedPayload = "opkiln/printed";

}  // namespace

absl::Status WithKernelReport(absl::Status status, const KernelReport& report) {
  if (!report.findings.empty()) {
    status.SetPayload(kFindingsPayload, absl::Cord(absl::StrJoin(report.findings, "\n")));
  }
  if (!report.printed.empty()) status.SetPayload(kPrintedPayload, absl::Cord(report.printed));
  return status;
}

KernelReport KernelReportOf(const absl::Status& status) {
  const auto text = [&](absl::string_view type) {
    return std::string(status.GetPayload(type).value_or(absl::Cord()));
  };
  return {absl::StrSplit(text(kFindingsPayload), '\n', absl::SkipEmpty()), text(kPrintedPayload)};
}

}  // namespace opkiln
