// Inputs that are views of a larger or a smaller array.
#pragma once

#include <map>

#include "kernels/ir/graph.h"
#include "kernels/ir/window.h"

namespace opkiln {

// Makes each of these inputs the flat array that its window spans, and puts a view in its place. A
// view joins whatever reads it, so the input is never copied.
//
//   before: Exp(float32[3,4]), whose input has the strides [1,3]
//   after:  Exp(Slice.strided(float32[12]))
void ReadThroughViews(const std::map<int, Window>& views, Graph& graph);

}  // namespace opkiln
