// Lets a node compute on the images behind the views of dsl/channels_last.h.
#pragma once

#include <optional>
#include <vector>

#include "kernels/lower/bind.h"

namespace opkiln {

// If an input is such a view and the node's meaning allows, puts the channels of all inputs last,
// and gives their rank. The results of that rank then need their channels first again. Otherwise it
// gives 0.
size_t TurnChannelsLast(const Operator& op, const Graph::Node& node,
                        std::vector<std::optional<NodeInput>>& inputs);

}  // namespace opkiln
