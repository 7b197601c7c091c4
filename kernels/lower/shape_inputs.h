// Which inputs of a graph the compiler needs the values of.
#pragma once

#include <cstddef>
#include <vector>

#include "kernels/ir/composite.h"

namespace opkiln {

// For each input, whether its values reach a node's input that decides a shape, directly or through
// other nodes. The operators must exist, and each node must follow those that it reads.
//
//   Reshape(x, Concat(Shape(y), n))    n does, while x and y do not
std::vector<bool> InputsThatDecideShapes(const std::vector<Graph::Node>& nodes, size_t inputs);

// Sets `decides_shape` of the graph's inputs so.
void MarkShapeInputs(Composite& graph);

// Whether the node needs only the dtype and the shape of this input, and not its values.
bool ReadsOnlyDescription(const Graph::Node& node, size_t input);

}  // namespace opkiln
