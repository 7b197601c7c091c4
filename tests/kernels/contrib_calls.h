// Shapes for calls of ONNX Runtime's operators and the quantised ones, which chance would seldom
// fit.
#pragma once

#include <vector>

#include "tests/kernels/calls.h"

namespace opkiln::test {

// Draws the size of an axis that is usually 1 to 3, and of one that is usually longer.
struct SizeDraws {
  absl::FunctionRef<int64_t()> small;
  absl::FunctionRef<int64_t()> size;
  Chooser below;
};

// Makes the attributes and the choice of inputs of the graph's one node agree, and gives shapes for
// those inputs. It gives none for any other operator.
std::vector<Shape> FitContrib(Graph& graph, const SizeDraws& draws);

}  // namespace opkiln::test
