// Turns a file's texts into names that a graph may have.
#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"

namespace opkiln::onnx {

bool IsUtf8(absl::string_view text);

// The name itself, if it is short UTF-8. A long one keeps its end, after a digest.
std::string FitName(absl::string_view name);

// Gives out fit names that differ from each other, and from "".
class UniqueNames {
 public:
  std::string Like(absl::string_view wanted);

 private:
  // Each name that is taken, and how often it was wanted again.
  absl::flat_hash_map<std::string, int64_t> taken_{{"", 0}};
};

}  // namespace opkiln::onnx
