// Contents for a tensor whose values do not matter.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "opkiln/tensor.h"

namespace opkiln::cli {

// Small positive values, which keep every operator off its paths for NaN, overflow and zero.
absl::StatusOr<Tensor> RandomTensor(const TensorDesc& desc, uint32_t seed);

// Integers from 0 up to a bound, which each element takes in turn from `bounds`.
absl::StatusOr<Tensor> RandomIndices(const TensorDesc& desc, const Shape& bounds, uint32_t seed);

}  // namespace opkiln::cli
