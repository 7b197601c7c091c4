// The jit engine's steps.
#pragma once

#include <memory>

#include "kernels/jit/launch.h"
#include "kernels/runtime/executable.h"

namespace opkiln {

// One step for each launch, or for each chain of launches. Its symbols have no code yet.
Executable ToExecutable(std::shared_ptr<const jit::Plan> plan);

}  // namespace opkiln
