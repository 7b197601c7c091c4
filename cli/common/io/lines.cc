#include "cli/common/io/lines.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "kernels/tensor/status.h"
#include "kernels/tensor/text_file.h"

namespace opkiln::cli {
namespace {

// Tracks whether a scan of a line is inside quotes.
struct Quoting {
  // Returns whether `c` opens or closes a quote.
  bool Take(char c) {
    if (open == 0 ? c != '"' && c != '\'' : c != open) return false;
    open = open == 0 ? c : '\0';
    return true;
  }

  char open = 0;
};

absl::string_view WithoutComment(absl::string_view line) {
  Quoting quoting;
  for (size_t i = 0; i < line.size(); ++i) {
    quoting.Take(line[i]);
    if (quoting.open == 0 && line[i] == '#' && (i == 0 || absl::ascii_isspace(line[i - 1]))) {
      return line.substr(0, i);
    }
  }
  return line;
}

}  // namespace

absl::Status ForEachLine(const std::string& path,
                         absl::FunctionRef<absl::Status(const Line&)> take) {
  ASSIGN_OR_RETURN(std::string text, ReadTextFile(path));
  // Text that was copied from a web page has no-break spaces.
  absl::StrReplaceAll({{"\u00a0", " "}}, &text);
  int number = 0;
  for (const absl::string_view whole : absl::StrSplit(text, '\n')) {
    const Line line{absl::StripAsciiWhitespace(WithoutComment(whole)),
                    absl::StrCat(path, ":", ++number)};
    if (!line.text.empty()) RETURN_IF_ERROR(WithContext(line.place, take(line)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> SplitWords(absl::string_view text) {
  std::vector<std::string> words(1);
  Quoting quoting;
  int depth = 0;
  for (const char c : text) {
    if (quoting.Take(c)) continue;
    if (c == '[') ++depth;
    if (c == ']') --depth;
    if (quoting.open != 0 || depth > 0 || !absl::ascii_isspace(c)) {
      words.back() += c;
    } else {
      words.emplace_back();
    }
  }
  if (quoting.open != 0) return InvalidArgument("a quote is not closed");
  std::erase(words, "");
  return words;
}

}  // namespace opkiln::cli
