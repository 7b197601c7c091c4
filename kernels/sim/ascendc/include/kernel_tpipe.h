// Kernels include this for a part of what kernel_operator.h has.
#pragma once

#include "kernel_operator.h"
