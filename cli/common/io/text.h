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

// To three digits: "850 ns", "12.3 ms", "4.5 s". From a minute on: "2h3m4s".
std::string FormatDuration(std::chrono::duration<double> duration);

// With control characters escaped, so that it stays on its line and cannot steer a terminal.
std::string Printable(absl::string_view text);

// For HTML and XML, in text and in attributes.
std::string EscapeHtml(absl::string_view text);

}  // namespace opkiln::cli
