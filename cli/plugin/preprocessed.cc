#include "cli/plugin/preprocessed.h"

#include <dlfcn.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace opkiln::cli {
namespace {

// Where the literal that starts at `quote` ends.
size_t EndOfLiteral(const std::string& text, size_t quote) {
  size_t at = quote + 1;
  while (at < text.size() && text[at] != text[quote] && text[at] != '\n')
    at += text[at] == '\\' ? 2 : 1;
  return at;
}

// Blanks each `<<<blocks, control, stream>>>`.
std::string WithoutLaunches(std::string preprocessed) {
  std::string& text = preprocessed;
  for (size_t at = 0; (at = text.find_first_of("\"'<", at)) != std::string::npos; ++at) {
    if (text[at] != '<') {
      at = EndOfLiteral(text, at);
      continue;
    }
    const absl::string_view before = absl::string_view(text).substr(0, at);
    if (text.compare(at, 3, "<<<") != 0 || absl::EndsWith(before, "operator")) continue;
    const size_t close = text.find(">>>", at);
    if (close == std::string::npos) break;
    const size_t end = text.find_first_not_of('>', close);
    for (; at < std::min(end, text.size()); ++at) {
      // A line that starts with # tells the compiler where it is.
      if (text[at] == '#' && text[at - 1] == '\n')
        at = std::min(text.find('\n', at), text.size() - 1);
      if (text[at] != '\n') text[at] = ' ';
    }
    --at;
  }
  return preprocessed;
}

bool IsInName(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// Renames it where it is declared to give void, and where it is launched.
std::string WithEntryRenamed(absl::string_view text, const std::string& entry) {
  std::string renamed;
  size_t done = 0;
  for (size_t at = 1; (at = text.find(entry, at)) != std::string::npos; at += entry.size()) {
    const absl::string_view before = absl::StripTrailingAsciiWhitespace(text.substr(0, at));
    const absl::string_view after =
        absl::StripLeadingAsciiWhitespace(text.substr(at + entry.size()));
    const bool is_declared = absl::EndsWith(before, "void") && absl::StartsWith(after, "(");
    if (IsInName(text[at - 1]) || !(is_declared || absl::StartsWith(after, "<<<"))) continue;
    absl::StrAppend(&renamed, text.substr(done, at - done), SymbolOf(entry));
    done = at + entry.size();
  }
  return absl::StrCat(renamed, text.substr(done));
}

}  // namespace

std::string SymbolOf(const std::string& entry) {
  return dlsym(RTLD_DEFAULT, entry.c_str()) != nullptr ? "opkiln_" + entry : entry;
}

std::string ForHostCompiler(std::string preprocessed, const std::string& entry) {
  if (SymbolOf(entry) != entry) preprocessed = WithEntryRenamed(preprocessed, entry);
  // Which kind of core runs is known only at run time here.
  absl::StrReplaceAll({{"[aicore]", "        "},
                       {"[host, aicore]", "              "},
                       {"[host,aicore]", "             "},
                       {"constexpr (((opkiln_ascendc::host", "          (((opkiln_ascendc::host"},
                       {"constexpr(((opkiln_ascendc::host", "         (((opkiln_ascendc::host"}},
                      &preprocessed);
  return WithoutLaunches(std::move(preprocessed));
}

}  // namespace opkiln::cli
