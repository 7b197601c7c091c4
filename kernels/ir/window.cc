#include "kernels/ir/window.h"

#include <algorithm>

#include "absl/numeric/int128.h"

namespace opkiln {

Window Window::Dense(const Shape& shape) {
  Window window{Shape(shape.size())};
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) window.strides[axis] = stride;
  return window;
}

Window Window::Broadcast(const Shape& shape, size_t rank) const {
  Window window{Shape(rank), offset};
  int64_t* const own = window.strides.end() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    own[axis] = shape[axis] == 1 ? 0 : strides[axis];
  return window;
}

bool Window::StaysInside(const Shape& extents, int64_t elements) const {
  if (strides.size() != extents.size()) return false;
  if (NumElements(extents) == 0) return true;
  // No stride can overflow these.
  absl::int128 first = offset;
  absl::int128 last = offset;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    (strides[axis] < 0 ? first : last) += absl::int128(extents[axis] - 1) * strides[axis];
  }
  return first >= 0 && last < elements;
}

}  // namespace opkiln
