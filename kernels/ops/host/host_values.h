// Reads, cuts and joins the values of a run.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "kernels/ops/host_arguments.h"

namespace opkiln {

// "float32[2,3]", "a sequence of 3 tensors" or "empty".
std::string ToString(const RunValue& value);

// `what` names the value for an error.
absl::StatusOr<RunTensor> AsTensor(RunValue value, absl::string_view what);
// The only element of a tensor of integers or bools.
absl::StatusOr<int64_t> AsInteger(const RunValue& value, absl::string_view what);

// A tensor of one element.
absl::StatusOr<RunTensor> ScalarOf(HostArguments& in, Number value, DType dtype,
                                   const Shape& shape = {});

// A copy of `count` elements along an axis, which must be in range.
absl::StatusOr<RunTensor> CopySlice(HostArguments& in, const RunTensor& x, size_t axis,
                                    int64_t start, int64_t count);
// A copy of the one at `index`, without that axis.
absl::StatusOr<RunTensor> CopyElement(HostArguments& in, const RunTensor& x, size_t axis,
                                      int64_t index);

// Joins at least one tensor along an axis that they have, or along a new one.
absl::StatusOr<RunTensor> Join(HostArguments& in, const std::deque<RunTensor>& parts, int64_t axis,
                               bool is_new_axis);

// Makes room in the list for one more tensor.
absl::Status MakeRoom(HostArguments& in, TensorList& list);
absl::Status Append(HostArguments& in, TensorList& list, RunTensor tensor);

}  // namespace opkiln
