#include "cli/check/expect_function.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::check {
namespace {

namespace fs = std::filesystem;

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool HasDrive(absl::string_view path) {
  return path.size() > 2 && absl::ascii_isalpha(path[0]) && path.substr(1, 2) == ":/";
}

absl::StatusOr<fs::path> FindFile(std::string path, const fs::path& folder) {
  if (IsFile(folder / path)) return folder / path;
  std::ranges::replace(path, '\\', '/');
  if (HasDrive(path)) {
    while (absl::StrContains(path, '/') && !IsFile(folder / path)) {
      path.erase(0, path.find_first_not_of('/', path.find('/')));
    }
  }
  if (IsFile(folder / path)) return folder / path;
  return InvalidArgument("there is no file ", Quote((folder / path).string()));
}

}  // namespace

absl::StatusOr<ExpectFunction> ParseExpectFunction(absl::string_view text, const fs::path& folder) {
  text = absl::StripAsciiWhitespace(text);
  ExpectFunction function{.text = std::string(text)};
  absl::string_view path = text;
  // A colon with more of a path after it belongs to the path, as a drive's does.
  const size_t colon = text.find_last_of(":/\\");
  if (colon != absl::string_view::npos && text[colon] == ':' &&
      !absl::EndsWithIgnoreCase(text, ".py")) {
    path = absl::StripAsciiWhitespace(text.substr(0, colon));
    function.name = std::string(absl::StripAsciiWhitespace(text.substr(colon + 1)));
  }
  if (path.empty()) return InvalidArgument("expected file.py:function, but found ", Quote(text));
  ASSIGN_OR_RETURN(const fs::path file, FindFile(std::string(path), folder));
  // The user's code may change Python's working folder.
  std::error_code error;
  function.file = fs::absolute(file, error);
  if (error) return InvalidArgument(Quote(file.string()), ": ", error.message());
  return function;
}

}  // namespace opkiln::cli::check
