#include "cli/common/flags/config_file.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <sstream>

#include "CLI/Config.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cli/common/io/lines.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli {
namespace {

// CLI11 gets one line at a time, because it reports no line numbers, takes one separator for a
// whole text, and would end a quoted value at a #.
absl::StatusOr<CLI::ConfigItem> ParseSetting(absl::string_view line) {
  if (const size_t separator = line.find_first_of("=:"); separator != absl::string_view::npos) {
    // No line has this character, so comments, arrays and nested keys are off.
    constexpr char kUnused = '\n';
    CLI::ConfigBase reader;
    reader.comment(kUnused)->arrayBounds(kUnused, kUnused)->parentSeparator(kUnused);
    std::istringstream stream{std::string(line)};
    const auto items = reader.valueSeparator(line[separator])->from_config(stream);
    if (items.size() == 1 && items.front().inputs.size() == 1) return items.front();
  }
  return InvalidArgument(Quote(line), " is not `key = value`");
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
    if (line.text == "---") return absl::OkStatus();  // A YAML file may start so.
    ASSIGN_OR_RETURN(const CLI::ConfigItem setting, ParseSetting(line.text));
    ASSIGN_OR_RETURN(const Flag* flag, FindFlag(setting.name, flags));
    if (!seen.insert(flag).second) return InvalidArgument(flag->name, " is set twice");
    const std::string& value = setting.inputs.front();
    return WithContext(flag->name,
                       flag->set(IsPath(*flag, value) ? (folder / value).string() : value));
  });
}

}  // namespace opkiln::cli
