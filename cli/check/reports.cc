#include "cli/check/reports.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "cli/common/io/text.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln::cli::check {
namespace {

using Verdict = Outcome::Verdict;

std::vector<std::string> RowOf(const Outcome& outcome) {
  constexpr std::array kWords{"pass", "FAIL", "ERROR", "UNCHECKED"};
  const auto& comparison = outcome.comparison;
  const auto& profile = outcome.stats.profile;
  return {Printable(outcome.name),
          Printable(outcome.op),
          outcome.soc,
          kWords[static_cast<size_t>(outcome.verdict)],
          comparison ? absl::StrFormat("%.3g", comparison->worst) : "-",
          comparison ? absl::StrCat(comparison->off, "/", comparison->elements) : "-",
          profile ? absl::StrCat(FormatBytes(profile->buffer_peak_bytes), " of ",
                                 FormatBytes(profile->buffer_capacity_bytes))
                  : "-",
          profile ? absl::StrCat(outcome.stats.cycles) : "-",
          comparison && comparison->off > 0 ? comparison->first : "-"};
}

// Indents each line separately, so that a traceback stays readable.
std::string Indented(const std::string& text) {
  std::string lines;
  for (absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&lines, "  ", Printable(line), "\n");
  }
  return lines;
}

std::string Xml(absl::string_view text) { return EscapeHtml(Printable(text)); }

std::string TestCaseOf(const Outcome& outcome) {
  std::string xml =
      absl::StrFormat(R"(    <testcase classname="%s.%s" name="%s" time="%.3f">)", Xml(outcome.op),
                      outcome.soc, Xml(outcome.name), outcome.time.count());
  xml += "\n      <properties>\n";
  const auto add = [&](absl::string_view name, const absl::AlphaNum& value) {
    absl::StrAppend(&xml, R"(        <property name=")", name, R"(" value=")", value, "\"/>\n");
  };
  add("soc", outcome.soc);
  if (outcome.comparison) {
    add("worst_error", outcome.comparison->worst);
    add("elements_off", outcome.comparison->off);
  }
  if (outcome.stats.profile) {
    add("cycles", outcome.stats.cycles);
    add("buffer_peak_bytes", outcome.stats.profile->buffer_peak_bytes);
  }
  xml += "      </properties>\n";
  if (outcome.verdict != Verdict::kPass) {
    // An unchecked case is an error too, since CI shows a skipped one as success.
    const char* tag = outcome.verdict == Verdict::kFail ? "failure" : "error";
    absl::StrAppendFormat(&xml, "      <%s message=\"%s\">\n%s      </%s>\n", tag,
                          Xml(outcome.cause.substr(0, outcome.cause.find('\n'))),
                          EscapeHtml(Indented(outcome.cause)), tag);
  }
  return xml + "    </testcase>\n";
}

}  // namespace

std::string TextReport(const std::vector<Outcome>& outcomes) {
  Table table{
      {"CASE", "OPERATOR", "SOC", "RESULT", "WORST", "OFF", "BUFFER", "CYCLES", "FIRST OFF"}};
  std::string causes;
  for (const Outcome& outcome : outcomes) {
    table.push_back(RowOf(outcome));
    if (outcome.verdict == Verdict::kPass) continue;
    absl::StrAppend(&causes, "\n", Printable(outcome.name), " on ", outcome.soc, ":\n",
                    Indented(outcome.cause));
  }
  const auto unchecked = std::ranges::count(outcomes, Verdict::kUnchecked, &Outcome::verdict);
  return absl::StrCat(FormatTable(table), causes, "\n",
                      std::ranges::count(outcomes, Verdict::kPass, &Outcome::verdict), " of ",
                      outcomes.size(), " passed",
                      unchecked > 0 ? absl::StrCat(", ", unchecked, " unchecked") : "", "\n");
}

std::string JunitReport(const std::string& suite, const std::vector<Outcome>& outcomes) {
  std::string cases;
  std::chrono::duration<double> time{};
  for (const Outcome& outcome : outcomes) {
    cases += TestCaseOf(outcome);
    time += outcome.time;
  }
  const std::string counts = absl::StrFormat(
      R"(name="%s" tests="%d" failures="%d" errors="%d" time="%.3f")", Xml(suite), outcomes.size(),
      std::ranges::count(outcomes, Verdict::kFail, &Outcome::verdict),
      std::ranges::count(outcomes, Verdict::kError, &Outcome::verdict) +
          std::ranges::count(outcomes, Verdict::kUnchecked, &Outcome::verdict),
      time.count());
  return absl::StrCat("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites ", counts,
                      ">\n  <testsuite ", counts, ">\n", cases, "  </testsuite>\n</testsuites>\n");
}

}  // namespace opkiln::cli::check
