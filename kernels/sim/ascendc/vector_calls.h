#pragma once

#include "absl/status/statusor.h"
#include "kernels/sim/ascendc/core_state.h"

namespace opkiln::sim {

// Checks one vector call of Ascend C, computes it in the core's unified buffer, and issues it. Only
// GatherMask gives more than 0.
absl::StatusOr<int64_t> RunVectorCall(CoreState& state, const abi::VectorCall& call);

}  // namespace opkiln::sim
