// Finds, at load, what would make every call of a graph fail.
#pragma once

#include "absl/status/status.h"
#include "kernels/compiler.h"
#include "service/models/link.h"

namespace opkiln {

// Plans calls of the inputs that the graph declares, on the SoC and with the multiplier of
// `target`. If they allow only one call, any refusal of its plan is the graph's. Free axes are
// tried at a few sizes, which may be wrong, so then only a refusal of dtypes is. Of a flow it plans
// the segments, its bodies' too, whose inputs are known.
//
// The weights that are small enough to be folded must have their contents.
absl::Status TryCalls(const LinkedGraph& graph, const PlanRequest& target,
                      const PlanOptions& options);

}  // namespace opkiln
