// TCubeTiling and SoftMaxTiling.
#pragma once

#include "../opkiln_ascendc/library_tilings.h"
