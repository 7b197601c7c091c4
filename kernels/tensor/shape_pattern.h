// Shapes with axes that may have any size.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/tensor/shape.h"

namespace opkiln {

inline constexpr int64_t kAnySize = -1;

struct ShapePattern {
  Shape sizes;
  // None, or one for each axis. Only an axis of kAnySize may have one that is not empty.
  std::vector<std::string> names;
  // Whether the names, and all of an output's pattern, only describe. Exporters of models write
  // both carelessly.
  bool is_hint = false;

  bool operator==(const ShapePattern&) const = default;
};

// The size that each name of an axis has had so far.
using NamedSizes = std::map<std::string, int64_t>;

absl::Status Validate(const ShapePattern& pattern);

// "[batch,3,?,?]"
std::string ToString(const ShapePattern& pattern);

// The error says what the shape must be. Names that are new join `named`.
absl::Status Match(const ShapePattern& pattern, const Shape& shape, NamedSizes& named);

}  // namespace opkiln
