// Gather, Scatter and GatherMask, whose data decides which elements move.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/sim/ascendc/core_state.h"

namespace opkiln::sim {

bool IsGather(absl::string_view call);

// Gives how many elements it has moved.
absl::StatusOr<int64_t> RunGather(CoreState& state, const abi::VectorCall& call);

}  // namespace opkiln::sim
