#include "cli/plugin/diagnostics.h"

#include <array>
#include <optional>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace opkiln::cli {
namespace {

constexpr size_t kNowhere = absl::string_view::npos;

struct CompileError {
  // "add.cpp:31"
  absl::string_view place;
  absl::string_view text;
};

std::optional<CompileError> ErrorOf(absl::string_view line) {
  for (const absl::string_view mark : {": error: ", ": fatal error: "}) {
    const size_t at = line.find(mark);
    // The column goes.
    if (at != kNowhere)
      return CompileError{line.substr(0, line.substr(0, at).rfind(':')),
                          line.substr(at + mark.size())};
  }
  return std::nullopt;
}

absl::string_view FirstQuoted(absl::string_view text) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, absl::MaxSplits('\'', 2));
  return parts.size() == 3 ? parts[1] : "";
}

// Empty for an error of another kind.
absl::string_view NameMissingIn(absl::string_view error) {
  constexpr std::array<absl::string_view, 7> kAfterName{"was not declared",
                                                        "is not a member of",
                                                        "does not name a",
                                                        "has not been declared",
                                                        "that depend on a template parameter",
                                                        "file not found",
                                                        "is not a namespace-name"};
  constexpr std::array<absl::string_view, 6> kBeforeName{
      "no member named", "undeclared identifier", "unknown type name",
      "no type named",   "no template named",     "no non-static data member named"};
  for (const absl::string_view words : kBeforeName) {
    if (const size_t at = error.find(words); at != kNowhere) return FirstQuoted(error.substr(at));
  }
  for (const absl::string_view words : kAfterName) {
    if (absl::StrContains(error, words)) return FirstQuoted(error);
  }
  const size_t end = error.find(": No such file");
  return end != kNowhere ? error.substr(0, end) : "";
}

}  // namespace

std::string MissingNames(absl::string_view messages) {
  constexpr size_t kMostNames = 20;
  std::vector<std::string> lines;
  std::set<absl::string_view> names;
  for (const absl::string_view line : absl::StrSplit(messages, '\n')) {
    const std::optional<CompileError> error = ErrorOf(line);
    if (!error) continue;
    const absl::string_view name = absl::StripPrefix(NameMissingIn(error->text), "::");
    if (name.empty() && lines.empty()) return "";
    // What is declared with a missing name is missing too, often on the same line. Ascend C's own
    // names start with a capital.
    const bool follows =
        !lines.empty() && (name.empty() || !absl::ascii_isupper(name.front()) ||
                           absl::StartsWith(lines.back(), absl::StrCat(error->place, ":")));
    if (follows || lines.size() == kMostNames || !names.insert(name).second) continue;
    const size_t hint = error->text.find("; did you mean");
    const bool is_header = absl::StrContains(name, '.');
    lines.push_back(absl::StrCat(
        error->place, ": opkiln has no ", name,
        is_header ? ", and no folder of -I has it" : ", and the source does not declare it",
        hint != kNowhere ? error->text.substr(hint) : ""));
  }
  return absl::StrJoin(lines, "\n");
}

std::string FirstErrors(absl::string_view messages) {
  constexpr int kMostErrors = 5;
  std::string kept;
  int errors = 0;
  bool keeps = true;
  for (const absl::string_view line : absl::StrSplit(messages, '\n', absl::SkipEmpty())) {
    const bool is_error = ErrorOf(line).has_value();
    if (is_error && ++errors > kMostErrors) return kept + "Further errors are left out.\n";
    // A source line, or its marks, goes with the message above it.
    const bool is_context = absl::StrContains(line, ": note: ") ||
                            absl::StrContains(line, "from ") || absl::StrContains(line, ": In ");
    if (!absl::StartsWith(line, " ") || absl::StrContains(line, "  from ")) {
      keeps = is_error || !is_context ||
              (absl::StrContains(line, "required from here") &&
               !absl::StrContains(line, "opkiln_ascendc/"));
    }
    if (keeps) absl::StrAppend(&kept, line, "\n");
  }
  return kept;
}

}  // namespace opkiln::cli
