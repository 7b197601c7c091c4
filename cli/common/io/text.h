// Pieces of the text that subcommands print.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace opkiln::cli {

using Table = std::vector<std::vector<std::string>>;

// One line for each row, with the columns aligned.
std::string FormatTable(const Table& rows);

// Formats a duration to three digits: "850 ns", "12.3 ms", "4.5 s". From a minute on: "2h3m4s".
std::string FormatDuration(std::chrono::duration<double> duration);

// Escapes control characters, so that the text stays on one line and cannot steer a terminal.
std::string Printable(absl::string_view text);

// Escapes text for the content or the attributes of HTML and XML.
std::string EscapeHtml(absl::string_view text);

}  // namespace opkiln::cli
