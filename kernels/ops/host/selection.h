// The operators of the Selection family that have files of their own.
#pragma once

#include "kernels/ops/operator.h"

namespace opkiln {

Operator NonMaxSuppressionOperator();
Operator DetOperator();

}  // namespace opkiln
