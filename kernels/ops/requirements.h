// What several operators require of their inputs.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/dsl/clash.h"
#include "kernels/ir/composite.h"
#include "kernels/ops/arguments.h"

namespace opkiln {

// Counted from the front. It may count `added` new axes too.
absl::StatusOr<size_t> AxisOf(const TensorDesc& desc, int64_t axis, size_t added = 0);

// `name` is the input's.
absl::Status CheckShape(absl::string_view name, const TensorDesc& desc, const Shape& shape);
// The same for a definition, where the input may be omitted. Says whether all is still well.
bool RequireShape(const Arguments& in, size_t input, absl::string_view name, const Shape& shape);

// X must have a batch axis, then a channel axis, and then at least one more.
absl::Status CheckChannelsFirst(const TensorDesc& desc);

// Some exporters declare a Loop's count and its condition as lists of one. `input` says which.
Shape ShapeOfLoopCounter(const Composite& body, size_t input);

// Like dsl::CheckIndex, but a negative index fails the run too.
dsl::Value CheckIndexFromFront(dsl::Value index, int64_t size);

}  // namespace opkiln
