// A plugin's file. One line names the format, its version and the size of each part. The parts
// follow: OP.json, then a shared library for each variant, and last that of any host code.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace opkiln::plugin {

inline constexpr const char* kExtension = ".plugin";

struct Package {
  static absl::StatusOr<Package> Parse(absl::string_view bytes);
  std::string Serialize() const;

  std::string spec;
  std::vector<std::string> libraries;
};

// A regular file's bytes, as they are.
absl::StatusOr<std::string> ReadWholeFile(const std::string& path);

}  // namespace opkiln::plugin
