// Which inputs of a graph the compiler needs the values of.
#pragma once

#include <cstddef>
#include <vector>

#include "kernels/ir/graph.h"

namespace opkiln {

// For each input, whether its values reach a node's input that decides a shape, directly or through
// other nodes. The operators must exist, and each node must follow those that it reads.
//
//   Reshape(x, Concat(Shape(y), n))    n does, while x and y do not
std::vector<bool> InputsThatDecideShapes(const std::vector<Graph::Node>& nodes, size_t inputs);

}  // namespace opkiln
