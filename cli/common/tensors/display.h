// Formats tensors for people to read.
#pragma once

#include <string>

#include "opkiln/tensor.h"

namespace opkiln::cli {

// One line: nested lists for up to 1000 elements, and a summary for more.
//
//   [[1, 0.5], [nan, -inf]]
//   [[[[1, 2, 3]]]]:NHWC
//   int32[2000]: 0, 1, 2, ..., 1997, 1998, 1999 (min 0, max 1999, mean 999.5)
//
// A sequence is like ([1, 2], [3]), and an empty optional is none.
std::string FormatTensor(const Tensor& tensor);

}  // namespace opkiln::cli
