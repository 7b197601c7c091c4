// The Matmul object.
#pragma once

#include "../kernel_operator.h"
#include "../opkiln_ascendc/matmul.h"
