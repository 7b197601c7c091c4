// Inlines the Ifs whose conditions follow from a call's shapes, so that one plan can hold its
// graph.
//
//   before: If(Shape(x)[1] == 1, then Squeeze(x), else x), where x is float32[8,1]
//   after:  Squeeze(x)
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "kernels/ir/composite.h"

namespace opkiln {

// `call` is one of `graph`, which must not be dynamic. Gives whether no If is left, and else leaves
// the call as it was: a condition may follow from more than planning folds, or lie behind a fault.
// `keep_going` is as in PlanOptions. The time is linear.
absl::StatusOr<bool> InlineBranches(const Composite& graph, Graph& call,
                                    const std::function<bool(int64_t work)>& keep_going);

}  // namespace opkiln
