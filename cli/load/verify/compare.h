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
// that depend on the host get a tolerance, which docs/load-testing.md gives.
absl::Status CompareWithReference(const std::vector<Tensor>& outputs,
                                  const ReferenceResult& expected);

}  // namespace opkiln::cli::load
