#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace opkiln::cli {

struct BuildOptions {
  std::string kernel_path;
  // With host code that has an OpDef, the spec may be left out.
  std::string spec_path;
  std::string host_path;
  std::string folder;
  // -I and -D, each with its value.
  std::vector<std::string> preprocessor_flags;
  bool lacks_auto_sync = false;
  // Kinds of finding.
  std::vector<std::string> allowed;
};

// Compiles a kernel with the compiler in CXX, or else c++, whose messages go to standard error.
// Gives the plugin's path. After a failure, the plugin that was there is as it was.
absl::StatusOr<std::string> BuildPlugin(const BuildOptions& options);

}  // namespace opkiln::cli
