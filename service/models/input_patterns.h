// What a graph's inputs are likely to be, where it does not declare them.
#pragma once

#include <vector>

#include "kernels/tensor/shape.h"
#include "service/models/loaded_graph.h"

namespace opkiln {

// A dtype and a shape for each input, with kAnySize for a free axis.
using InputPatterns = std::vector<TensorDesc>;

// Gives a few guesses, the likeliest first. What the graph declares stands. The rest follows from
// the first weight that an input meets: a matrix product needs that weight's rows or its columns, a
// convolution its channels, and a Gather indices. A Reshape of the input itself overrides that.
std::vector<InputPatterns> GuessInputPatterns(const LoadedGraph& graph);

}  // namespace opkiln
