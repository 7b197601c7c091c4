// The elementwise primitives as vector code, with no call and no trap.
#pragma once

#include <optional>
#include <utility>

#include "absl/types/span.h"
#include "kernels/ir/primitive.h"
#include "kernels/jit/vec.h"

namespace opkiln::jit {

// `dtype` is the result's. The expression must not be one that calls the library.
Vec EmitPrimitive(Primitive primitive, DType dtype, absl::Span<const Vec> operands);

// Correctly rounded into floats. Floats truncate and saturate into integers, and NaN is 0.
Vec EmitCast(Vec x, DType to);

// The float16s that both were widened from, if the host can compute in those. They are fit only
// for one comparison, or one step that is rounded to float16.
std::optional<std::pair<Vec, Vec>> BeforeWidening(Vec a, Vec b);

}  // namespace opkiln::jit
