// Compares the outputs of a call with what they should be. A difference is DATA_LOSS.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cli/load/verify/reference.h"
#include "opkiln/tensor.h"

namespace opkiln::cli::load {

absl::Status WrongResult(absl::string_view why);

// Every bit must be the same.
absl::Status CompareWithFirst(const std::vector<Tensor>& outputs, const std::vector<Tensor>& first);

// Values must be equal, though any NaN matches a NaN and either zero matches a zero. Only results
// that depend on the host get a tolerance: 2^-46 for each float64 call of libm, and 2^-8 for each
// sum of bfloat16 products. It is relative to the value plus the output's median magnitude, and the
// dtype's epsilon comes on top. After such a sum, outputs that are not floats are compared only by
// dtype and shape.
absl::Status CompareWithReference(const std::vector<Tensor>& outputs,
                                  const ReferenceResult& expected);

}  // namespace opkiln::cli::load
