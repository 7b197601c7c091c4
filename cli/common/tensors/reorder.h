// Brings elements into the wire's layout: row-major and little-endian.
#pragma once

#include "absl/status/statusor.h"
#include "opkiln/tensor.h"

namespace opkiln::cli {

// Returns a little-endian copy of a tensor whose elements are big-endian.
absl::StatusOr<Tensor> FromBigEndian(const Tensor& tensor);

// Returns a row-major copy of a tensor whose first axis varies fastest.
absl::StatusOr<Tensor> FromColumnMajor(const Tensor& tensor);

}  // namespace opkiln::cli
