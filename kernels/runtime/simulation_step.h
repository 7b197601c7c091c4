// The sim engine's step.
#pragma once

#include <memory>

#include "kernels/runtime/executable.h"
#include "kernels/sim/engine/launch.h"

namespace opkiln {

// One step simulates all of the launches, since they share the chip's clock and make one profile.
Executable ToExecutable(std::shared_ptr<const sim::Plan> plan);

}  // namespace opkiln
