// The pools over regions of interest. A region's size is data, so they are loops on the host.
#pragma once

#include "kernels/ops/operator.h"

namespace opkiln {

Operator RoiAlignOperator();
Operator MaxRoiPoolOperator();

}  // namespace opkiln
