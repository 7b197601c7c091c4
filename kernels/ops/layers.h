// The layers of mixtures of experts and of state-space models that loop on the host.
#pragma once

#include "kernels/ops/operator.h"

namespace opkiln {

Operator GroupedMatMulOperator();
Operator LinearAttentionOperator();

}  // namespace opkiln
