// An operator's host code includes this.
#pragma once

#include "opkiln_ascendc/host/types.h"
