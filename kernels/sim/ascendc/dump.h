#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/sim/ascendc/core_state.h"

namespace opkiln::sim {

// The line that DumpTensor prints, with "?" for an element that is unwritten or in doubt:
//
//   add.cpp:41: DumpTensor 7 (core 1 of 8): float32[4] = [1, 2, 3, ?]
//
// It takes no cycles and orders nothing, so adding it to a kernel hides no race.
absl::StatusOr<std::string> Dump(CoreState& state, const abi::Place& place, int32_t dtype,
                                 int64_t count, int64_t label);

}  // namespace opkiln::sim
