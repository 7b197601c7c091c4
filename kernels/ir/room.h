// Tensors that can grow in place.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/tensor/shape.h"

namespace opkiln {

// A tensor with room is the start of a dense array that is longer along one axis.
struct Room {
  Shape ArrayOf(Shape shape) const {
    shape[axis] = capacity;
    return shape;
  }

  size_t axis = 0;
  int64_t capacity = 0;
};

}  // namespace opkiln
