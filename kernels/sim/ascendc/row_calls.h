// SoftMax, Sum and Mean: the library's calls along the rows of a matrix. They work in float32.
#pragma once

#include "absl/status/status.h"
#include "kernels/sim/ascendc/core_state.h"

namespace opkiln::sim {

bool IsRowCall(absl::string_view call);

// The extent's repeats are the rows and its count their length. The mode is their pitch.
absl::Status RunRowCall(CoreState& state, const abi::VectorCall& call);

}  // namespace opkiln::sim
