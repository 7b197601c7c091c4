// 8-bit integers with zero points, as the cube unit multiplies them: unsigned by signed.
#pragma once

#include <optional>

#include "kernels/dsl/value.h"

namespace opkiln {

inline constexpr DTypeSet kBytes{DType::kInt8, DType::kUint8};

// Stands for `bytes` less `zero`. That is an int32, and none means 0.
struct Shifted {
  dsl::Value bytes;
  std::optional<dsl::Value> zero;
};

// The same numbers, with bytes of this dtype. `zero` must have the dtype of `x`.
Shifted AsBytesOf(DType dtype, dsl::Value x, std::optional<dsl::Value> zero);

}  // namespace opkiln
