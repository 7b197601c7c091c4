#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cli/common/io/text.h"
#include "cli/load/report/plots.h"
#include "cli/load/report/reports.h"
#include "cli/load/report/tables.h"
#include "cli/load/stats/format.h"

namespace opkiln::cli::load {
namespace {

// The content security policy blocks scripts and fetches, even if some text were left unescaped.
constexpr absl::string_view kHead = R"html(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>opkiln load</title>
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1120px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.6em; margin: 0; }
h2 { font-size: 1em; margin: 1.8em 0 .3em; }
p { margin: .3em 0; overflow-wrap: anywhere; }
.quiet, dt, th { opacity: .7; }
.pass { color: #1f9150; }
.fail { color: #dc3d43; font-weight: 600; }
.warning, .failure { margin: .8em 0; padding: .5em .9em; border-left: 4px solid; }
.warning { border-color: #dd8a0c; background: #dd8a0c22; }
.failure { border-color: #dc3d43; background: #dc3d4322; }
dl { display: flex; flex-wrap: wrap; gap: .6em; margin: 1.2em 0 1.8em; }
dl div { flex: auto; padding: .5em .9em; border: 1px solid #8884; border-radius: 6px; }
dl div:nth-last-child(-n+2) { flex-basis: 45%; }
dt { font-size: .85em; }
dd { margin: 0; font-weight: 600; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 1.6em 2em; }
.charts h2 { margin-top: 0; }
section { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3em 1.4em .3em 0; border-bottom: 1px solid #8883; text-align: left; vertical-align: top; }
th { font-weight: 400; font-size: .85em; }
th, td:not(:last-child), .charts td { white-space: nowrap; })html";

std::string Element(absl::string_view tag, absl::string_view text, absl::string_view style = "") {
  return absl::StrCat("<", tag, style.empty() ? "" : absl::StrCat(" class=\"", style, "\""), ">",
                      EscapeHtml(text), "</", tag, ">");
}

std::string DrawHeader(const RunResults& results) {
  const bool passed = CombineVerdicts(results.verdicts).ok();
  std::string html = absl::StrCat(
      "<h1>opkiln load: ", Element("span", passed ? "passed" : "failed", passed ? "pass" : "fail"),
      "</h1>\n");
  if (!results.description.empty()) html += Element("p", results.description);
  const std::string calls = results.mix.size() == 1
                                ? results.mix[0].name
                                : absl::StrCat("A mix of ", results.mix.size(), " entries");
  html += Element(
      "p",
      absl::StrCat(calls, " on ",
                   results.target.empty() ? "a server in the same process" : results.target,
                   absl::FormatTime(", %Y-%m-%d %H:%M UTC", absl::Now(), absl::UTCTimeZone())),
      "quiet");
  for (const Verdict& verdict : results.verdicts) {
    if (!verdict.passed()) html += Element("p", verdict.finding, "failure");
  }
  for (const std::string& warning : WarningsOf(results)) html += Element("p", warning, "warning");
  html += "\n<dl>";
  for (const std::vector<std::string>& row : SummaryTable(results)) {
    absl::StrAppend(&html, "<div>", Element("dt", row[0]), Element("dd", row[1]), "</div>\n");
  }
  return html + "</dl>\n";
}

std::string DrawSection(const Section& section) {
  const std::vector<std::string>& heading = section.rows.front();
  std::string html = absl::StrCat("<section>", Element("h2", section.title), "<table>\n<tr>");
  for (const std::string& name : heading) html += Element("th", name);
  for (size_t row = 1; row < section.rows.size(); ++row) {
    html += "</tr>\n<tr>";
    for (size_t column = 0; column < heading.size(); ++column) {
      const std::string& text = section.rows[row][column];
      const char* verdict = text == "pass" ? "pass" : "fail";
      html += Element("td", text, heading[column] == "verdict" ? verdict : "");
    }
  }
  return html + "</tr>\n</table></section>\n";
}

}  // namespace

std::string HtmlReport(const RunResults& results) {
  std::string html = absl::StrCat(kHead, ChartStyle(), "</style>\n</head>\n<body>\n",
                                  DrawHeader(results), "<div class=\"charts\">\n");
  for (const Chart& chart : ChartsOf(results)) html += DrawChart(chart);
  const std::vector<Section> sections = DetailSections(results);
  // The table of percentiles stands beside their plot, which is the last.
  absl::StrAppend(&html, DrawSection(sections.front()), "</div>\n");
  for (size_t i = 1; i < sections.size(); ++i) html += DrawSection(sections[i]);
  return html + "</body>\n</html>\n";
}

}  // namespace opkiln::cli::load
