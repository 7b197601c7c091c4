#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace opkiln::sim {

// A line of a kernel's source. `file` must outlive the launch.
struct Site {
  const char* file = nullptr;
  int line = 0;

  bool operator==(const Site&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Site& site) {
    return Hash::combine(std::move(hash), static_cast<const void*>(site.file), site.line);
  }

  bool known() const { return file != nullptr; }
  // "add_custom.cpp:41"
  std::string ToString() const { return absl::StrCat(file, ":", line); }
  // " at add_custom.cpp:41", or nothing.
  std::string At() const { return known() ? " at " + ToString() : ""; }
  // "add_custom.cpp:41: ", or nothing.
  std::string Prefix() const { return known() ? ToString() + ": " : ""; }
};

// A mistake past which a kernel cannot go on, as "add_custom.cpp:41: <parts>". The others are
// findings.
template <typename... Parts>
absl::Status Mistake(Site site, const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(site.Prefix(), parts...));
}

}  // namespace opkiln::sim
