// Finds, at load, what would make every call of a graph fail.
#pragma once

#include "absl/status/status.h"
#include "kernels/compiler.h"
#include "service/models/link.h"

namespace opkiln {

// Plans calls of the inputs that the graph declares, on the SoC and with the multiplier of
// `target`. If they allow only one call, any refusal of its plan is the graph's. Free axes are
// tried at a few sizes, which may be wrong. So then only a refusal of dtypes is, or a clash of two
// sizes that is the same in every trial. Of a flow it plans the segments whose inputs are known. In
// a body, which may never run, only dtypes count.
//
// The weights that are small enough to be folded must have their contents.
absl::Status TryCalls(const LinkedGraph& graph, const PlanRequest& target,
                      const PlanOptions& options);

}  // namespace opkiln
