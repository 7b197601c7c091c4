#include "cli/common/io/text.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"

namespace opkiln::cli {

namespace {

// The width in terminal columns. Most characters of three bytes or more, such as Chinese, take two.
size_t WidthOf(const std::string& utf8) {
  size_t width = 0;
  for (const unsigned char byte : utf8)
    width += int{byte < 0x80 || byte >= 0xc0} + int{byte >= 0xe3};
  return width;
}

}  // namespace

std::string FormatTable(const Table& rows) {
  constexpr size_t kGap = 2;
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], WidthOf(row[i]) + kGap);
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line.append(row[i]).append(widths[i] - WidthOf(row[i]), ' ');
    }
    absl::StripTrailingAsciiWhitespace(&line);
    text.append(line).push_back('\n');
  }
  return text;
}

std::string FormatDuration(std::chrono::duration<double> duration) {
  if (duration >= std::chrono::minutes(1)) {
    return absl::FormatDuration(absl::Seconds(std::round(duration.count())));
  }
  constexpr std::array kUnits{"ns", "us", "ms", "s"};
  double amount = duration.count() * 1e9;
  size_t unit = 0;
  for (; amount >= 999.5 && unit + 1 < kUnits.size(); ++unit) amount /= 1000;
  return absl::StrFormat("%.3g %s", amount, kUnits[unit]);
}

std::string Printable(absl::string_view text) {
  std::string printable;
  for (const char c : text) {
    printable += absl::ascii_iscntrl(c) ? absl::StrFormat("\\x%02x", c) : std::string(1, c);
  }
  return printable;
}

std::string EscapeHtml(absl::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

}  // namespace opkiln::cli
