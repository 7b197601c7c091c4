// An operator's host code includes this.
#pragma once

#include "opkiln_ascendc/host/op_def.h"
#include "opkiln_ascendc/host/platform.h"
#include "opkiln_ascendc/host/tiling_data.h"
