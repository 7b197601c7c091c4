// An operator's host code includes this.
#pragma once

#include "opkiln_ascendc/host/tiling_data.h"
#include "opkiln_ascendc/host/types.h"
