// Brings elements into the wire's layout: row-major and little-endian.
#pragma once

#include "absl/status/statusor.h"
#include "opkiln/tensor.h"

namespace opkiln::cli {

// Takes a tensor whose elements are big-endian, and leaves it unchanged.
absl::StatusOr<Tensor> FromBigEndian(const Tensor& tensor);

// Likewise for one whose first axis varies fastest.
absl::StatusOr<Tensor> FromColumnMajor(const Tensor& tensor);

}  // namespace opkiln::cli
