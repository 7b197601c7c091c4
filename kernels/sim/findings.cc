#include "kernels/sim/findings.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

constexpr std::array<absl::string_view, Finding::kKinds> kKindNames{
    "pipe-race",       "core-race",     "cache-line",       "stale-cache",   "hang",
    "flag-set-twice",  "flag-left-set", "event-id",         "uninitialised", "out-of-range",
    "tensor-overflow", "unset-tensor",  "use-after-free",   "full-queue",    "misaligned",
    "partial-block",   "overlap",       "field-limit",      "unsupported",   "atomic-left-on",
    "atomic-dtype",    "writes-input",  "unwritten-output", "leak",          "empty-copy",
    "dead-read"};

constexpr Mark kFirstDoubt = kWritten + 1;
constexpr size_t kMostDoubts = 256 - kFirstDoubt;

}  // namespace

std::string Finding::ToString() const {
  return absl::StrCat(site.Prefix(), is_warning() ? "warning: " : "", text, core, " [", Name(kind),
                      "]");
}

absl::string_view Name(Finding::Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }

absl::StatusOr<Finding::Kind> ParseFindingKind(absl::string_view name) {
  const std::string plain = absl::StrReplaceAll(
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(name)), {{"_", "-"}, {"ized", "ised"}});
  const auto* const found = std::ranges::find(kKindNames, plain);
  if (found != kKindNames.end()) return static_cast<Finding::Kind>(found - kKindNames.begin());
  return InvalidArgument("unknown kind of finding ", Quote(name), "; the kinds are ",
                         absl::StrJoin(kKindNames, ", "));
}

void Findings::Report(const Finding& finding) {
  if (allows(finding.kind)) return;
  const std::string key = absl::StrCat(Name(finding.kind), finding.site.At(), finding.subject);
  if (reported_.insert(key).second) sink_(finding);
}

Mark Findings::Doubt(const Finding& finding, bool warns) {
  if (allows(finding.kind)) return kWritten;
  auto doubt = std::ranges::find_if(doubts_, [&](const OpenDoubt& open) {
    return open.finding.kind == finding.kind && open.finding.site == finding.site &&
           open.finding.subject == finding.subject;
  });
  if (doubt == doubts_.end()) {
    // The last mark stands for all further doubts.
    if (doubts_.size() + 1 < kMostDoubts) {
      doubts_.push_back({finding});
    } else if (doubts_.size() < kMostDoubts) {
      doubts_.push_back({{Finding::Kind::kUninitialised, {}, "", "a call reads unwritten bytes"}});
    }
    doubt = doubts_.end() - 1;
  }
  doubt->warns |= warns;
  return static_cast<Mark>(kFirstDoubt + (doubt - doubts_.begin()));
}

void Findings::Confirm(Mark mark, absl::string_view call, Site site) {
  OpenDoubt& doubt = doubts_[mark - kFirstDoubt];
  if (std::exchange(doubt.is_confirmed, true)) return;
  Finding finding = doubt.finding;
  if (site != finding.site || !finding.subject.starts_with(std::string(call))) {
    absl::StrAppend(&finding.text, ". ", call, site.At(), " then uses what came of them");
  }
  Report(finding);
}

void Findings::ReportDeadReads() {
  for (const OpenDoubt& doubt : doubts_) {
    if (!doubt.warns || doubt.is_confirmed) continue;
    Finding finding = doubt.finding;
    finding.kind = Finding::Kind::kDeadRead;
    finding.text += ". Nothing uses what came of them";
    Report(finding);
  }
}

}  // namespace opkiln::sim
