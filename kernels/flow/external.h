// Nodes whose operator is not built in, such as a plugin's.
//
// A graph holds only the name of such an *external* operator. Its node is a step of a flow, and
// whoever runs that flow looks the name up and plans the step. So nothing that is cached for the
// graph goes stale when the name comes to mean another kernel.
#pragma once

#include "absl/status/status.h"
#include "kernels/ir/composite.h"

namespace opkiln {

bool IsExternal(const Graph::Node& node);

// Those of its bodies count too.
bool HasExternalNodes(const Composite& graph);

// Puts the node's title before its operator's failure, and names that operator only once.
absl::Status AtExternalNode(const Graph::Node& node, const absl::Status& failure);

}  // namespace opkiln
