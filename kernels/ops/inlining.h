// Definitions that are made of other operators' definitions, and so fuse as those do.
#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "kernels/ops/operator.h"

namespace opkiln {

// The results of operator `op` for some of this node's inputs, with this node's attributes. Nothing
// converts or checks the dtypes, so they must be ones that `op` takes. None after a refusal.
Results InlineOn(const Arguments& in, absl::string_view op, std::initializer_list<size_t> inputs);

// The same for any operands, of which the first is there, and attributes of the right types. It
// gives the first result, or after a refusal the first operand.
dsl::Value Inline(absl::string_view op, const std::vector<std::optional<dsl::Value>>& operands,
                  Attributes attributes = {});

std::optional<dsl::Value> IfGiven(const Arguments& in, size_t input);

// Refuses the node as UNIMPLEMENTED if it uses `feature`. Says whether all is still well. Where no
// shape decides it, check this before any shape, so that a model is refused when it is loaded.
bool Unsupported(const Arguments& in, bool is_used, absl::string_view feature);

}  // namespace opkiln
