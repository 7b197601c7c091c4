// Picks a kernel's loop nest.
#pragma once

#include "kernels/ir/buffers.h"
#include "kernels/ir/kernel.h"
#include "kernels/ir/loop_nest.h"

namespace opkiln {

// Sorts the kernel's axes into rows, steps and columns. The nest has no tile yet. A contraction
// must have its layout.
LoopNest ScheduleKernel(Kernel kernel, const BufferAssignment& memory);

}  // namespace opkiln
