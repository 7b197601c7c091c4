#include "cli/load/stats/thresholds.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/common/io/text.h"
#include "cli/load/stats/format.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::load {
namespace {

using Code = absl::StatusCode;

Code CodeFor(bool passed) { return passed ? Code::kOk : Code::kFailedPrecondition; }

Verdict JudgeResults(const Tally& total) {
  Verdict verdict{"check",
                  absl::StrCat(total.wrong, " of ", total.checked, " checked results were wrong")};
  if (total.wrong > 0) verdict.code = Code::kDataLoss;
  return verdict;
}

Verdict JudgeErrors(double max_errors, const Tally& total) {
  const double share = static_cast<double>(total.errors() + total.unsent) /
                       static_cast<double>(std::max<int64_t>(total.offered(), 1));
  Verdict verdict{"max_errors",
                  absl::StrCat(total.errors(), " of ", total.requests(), " requests failed"),
                  CodeFor(share <= max_errors)};
  if (total.unsent > 0)
    absl::StrAppend(&verdict.finding, " and ", total.unsent, " more were never sent");
  absl::StrAppend(&verdict.finding, ": ", FormatShare(share), ", and the limit is ",
                  FormatShare(max_errors));
  if (!verdict.passed() && total.errors() > 0) {
    const auto commonest = std::ranges::max_element(
        total.errors_by_code, {}, [](const auto& errors) { return errors.second.count; });
    verdict.code = commonest->first;
    absl::StrAppend(&verdict.finding, "; for example: ", Printable(commonest->second.example));
  }
  return verdict;
}

Verdict JudgeLatency(Duration max_p99, const Tally& tally, const std::string& whose) {
  if (tally.successes() == 0) {
    return {"max_p99", absl::StrCat("no call", whose, " succeeded, so there is no p99"),
            CodeFor(false)};
  }
  const Duration p99 = tally.latency.Quantile(0.99);
  return {"max_p99",
          absl::StrCat("the p99", whose, " was ", FormatDuration(p99), ", and the limit is ",
                       FormatDuration(max_p99)),
          CodeFor(p99 <= max_p99)};
}

}  // namespace

std::vector<Verdict> JudgeQuality(const Settings& settings, const Mix& mix,
                                  const Measurement& measurement) {
  const Tally total = measurement.Total();
  std::vector<Verdict> verdicts;
  if (settings.check) verdicts.push_back(JudgeResults(total));
  verdicts.push_back(JudgeErrors(settings.max_errors, total));
  if (settings.max_p99) verdicts.push_back(JudgeLatency(*settings.max_p99, total, ""));
  for (size_t i = 0; i < mix.size(); ++i) {
    if (!mix[i].max_p99) continue;
    verdicts.push_back(JudgeLatency(*mix[i].max_p99, measurement.entries[i],
                                    absl::StrCat(" of \"", Printable(mix[i].name), "\"")));
  }
  return verdicts;
}

Verdict JudgeRate(double min_rate, double goodput) {
  return {"min_rate",
          absl::StrCat("the goodput was ", FormatRate(goodput), ", and the least allowed is ",
                       FormatRate(min_rate)),
          CodeFor(goodput >= min_rate)};
}

absl::Status CombineVerdicts(const std::vector<Verdict>& verdicts) {
  Code code = Code::kOk;
  std::vector<std::string> findings;
  for (const Verdict& verdict : verdicts) {
    if (verdict.passed()) continue;
    if (findings.empty()) code = verdict.code;
    findings.push_back(verdict.finding);
  }
  return {code, absl::StrJoin(findings, "; ")};
}

}  // namespace opkiln::cli::load
