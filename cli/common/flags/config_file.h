// Settings from a file of `key = value` lines.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/common/flags/command.h"

namespace opkiln::cli {

// Sets the flag that each key names. A key is a flag's name, with dashes or underscores; `key:
// value` and quoted values are taken too, and # starts a comment. A relative FILE or DIR starts
// from the file's own folder. An error gives the line.
absl::Status ApplyConfigFile(const std::string& path, const std::vector<Flag>& flags);

}  // namespace opkiln::cli
