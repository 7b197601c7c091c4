// A drawing of a plan.
#pragma once

#include <string>

#include "kernels/explain/kernel_map.h"

namespace opkiln {

// In the DOT language: a box for each kernel, with its nodes, and an arrow for each tensor. Names
// are only ever the text of a label.
std::string PrintGraphviz(const KernelMap& map);

}  // namespace opkiln
