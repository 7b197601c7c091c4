// Plans a long graph a section at a time, and its equal layers once.
//
// Each section goes through all the passes as a graph of its own, whose inputs are what it reads of
// the rest. Two sections share that plan only if they are the same graph: the same nodes and edges,
// and inputs that planning cannot tell apart. So a plan is never used where it was not made for.
//
//   before: an embedding, 30 layers and a head
//   after:  a plan for the embedding with the first layer, one for the 29 others, and the head's
#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/passes/passes.h"
#include "kernels/runtime/executable.h"

namespace opkiln {

// `whole` has a linked graph for the jit engine, and no pass has run on it. `run_passes` runs all
// of them on a section. If `listing` is set, it gets a line for each section.
//
// Gives none if the graph is better planned whole, and if a section fails: the whole graph's plan
// then says why. So its only error is CANCELLED.
absl::StatusOr<std::optional<Executable>> PlanInSections(
    const Compilation& whole, absl::FunctionRef<absl::Status(Compilation&)> run_passes,
    std::string* listing = nullptr);

}  // namespace opkiln
