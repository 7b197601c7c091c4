#include "cli/common/flags/config_file.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cli/common/io/lines.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli {
namespace {

absl::string_view Unquote(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const bool quoted =
      text.size() >= 2 && text.front() == text.back() && absl::StrContains("\"'", text.front());
  return quoted ? text.substr(1, text.size() - 2) : text;
}

absl::StatusOr<const Flag*> FindFlag(absl::string_view key, const std::vector<Flag>& flags) {
  const std::string name = absl::StrReplaceAll(absl::AsciiStrToLower(key), {{"_", "-"}});
  const auto found = std::ranges::find(flags, name, &Flag::name);
  if (found != flags.end()) return &*found;
  const auto append_name = [](std::string* out, const Flag& flag) { *out += flag.name; };
  return InvalidArgument("unknown key ", Quote(key), "; the keys are ",
                         absl::StrJoin(flags, ", ", append_name));
}

bool IsPath(const Flag& flag, absl::string_view value) {
  return (flag.value == "FILE" || flag.value == "DIR") && !value.empty() && value != kOff;
}

}  // namespace

absl::Status ApplyConfigFile(const std::string& path, const std::vector<Flag>& flags) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::set<const Flag*> seen;
  return ForEachLine(path, [&](const Line& line) -> absl::Status {
    if (line.text == "---") return absl::OkStatus();  // How YAML begins.
    const size_t mark = line.text.find_first_of("=:");
    if (mark == absl::string_view::npos) {
      return InvalidArgument(Quote(line.text), " is not `key = value`");
    }
    ASSIGN_OR_RETURN(const Flag* flag, FindFlag(Unquote(line.text.substr(0, mark)), flags));
    if (!seen.insert(flag).second) return InvalidArgument(flag->name, " is set twice");
    const std::string value(Unquote(line.text.substr(mark + 1)));
    return WithContext(flag->name,
                       flag->set(IsPath(*flag, value) ? (folder / value).string() : value));
  });
}

}  // namespace opkiln::cli
