// Which weights a graph should hold packed, in place of the arrays that they came as.
#pragma once

#include <memory>
#include <vector>

#include "kernels/ir/composite.h"
#include "kernels/ir/packing.h"

namespace opkiln {

// For each weight, the packing in which all its readers want it, or null. No call then needs a
// second copy of it. A wrong choice costs only that copy, since a plan can unpack a weight. A host
// operator cannot, so none of those reads a weight that is packed.
std::vector<std::shared_ptr<const Packing>> ChoosePackings(const Composite& graph,
                                                           const std::vector<TensorDesc>& weights,
                                                           Multiplier multiplier);

}  // namespace opkiln
