#include "kernels/tensor/shape_pattern.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

std::string NameAt(const ShapePattern& pattern, size_t axis) {
  return axis < pattern.names.size() ? pattern.names[axis] : "";
}

std::string Show(const std::string& name) {
  const bool is_word = absl::ascii_isalpha(name[0]) && std::ranges::all_of(name, [](char c) {
                         return c == '_' || absl::ascii_isalnum(c);
                       });
  return is_word ? name : Quote(name);
}

}  // namespace

absl::Status Validate(const ShapePattern& pattern) {
  const auto& [sizes, names, is_hint] = pattern;
  if (sizes.size() > kMaxRank) {
    return InvalidArgument("its shape has ", sizes.size(), " axes, but the limit is ", kMaxRank);
  }
  if (!names.empty() && names.size() != sizes.size()) {
    return InvalidArgument("its shape has ", sizes.size(), " sizes, but ", names.size(), " names");
  }
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] < kAnySize) {
      return InvalidArgument("axis ", axis, " has the size ", sizes[axis], "; write -1 for any");
    }
    if (sizes[axis] != kAnySize && !NameAt(pattern, axis).empty()) {
      return InvalidArgument("axis ", axis, " has a name, so its size must be -1");
    }
  }
  return absl::OkStatus();
}

std::string ToString(const ShapePattern& pattern) {
  std::vector<std::string> axes;
  for (int64_t size : pattern.sizes) {
    const std::string name = NameAt(pattern, axes.size());
    if (size != kAnySize) {
      axes.push_back(absl::StrCat(size));
    } else {
      axes.push_back(name.empty() ? "?" : Show(name));
    }
  }
  return absl::StrCat("[", absl::StrJoin(axes, ","), "]");
}

absl::Status Match(const ShapePattern& pattern, const Shape& shape, NamedSizes& named) {
  const auto fits = [](int64_t wanted, int64_t size) {
    return wanted == kAnySize || wanted == size;
  };
  if (!std::ranges::equal(pattern.sizes, shape, fits)) {
    return InvalidArgument("its shape must be ", ToString(pattern));
  }
  for (size_t axis = 0; !pattern.is_hint && axis < pattern.names.size(); ++axis) {
    const std::string& name = pattern.names[axis];
    if (name.empty()) continue;
    const int64_t size = named.emplace(name, shape[axis]).first->second;
    if (size == shape[axis]) continue;
    return InvalidArgument("its shape must be ", ToString(pattern), ", where ", Show(name), " is ",
                           size);
  }
  return absl::OkStatus();
}

}  // namespace opkiln
