// The sim engine: runs a plan's scripts, an instruction at a time, on the cores of a SoC.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/sim/engine/launch.h"
#include "kernels/sim/profile.h"

namespace opkiln::sim {

// Runs on the calling thread. It calls `yield`
// between instructions, and ends as CANCELLED if that gives false.
absl::StatusOr<Profile> Simulate(const Plan& plan, absl::Span<const Buffer> buffers, bool trace,
                                 absl::FunctionRef<bool()> yield);

}  // namespace opkiln::sim
