#pragma once

#include "kernels/sim/ascendc/operands.h"

namespace opkiln::sim {

// The functions that a kernel calls. They act on the running core of the current Scheduler.
abi::Host HostCalls();

}  // namespace opkiln::sim
