// Decides which stores bypass the caches.
//
// An ordinary store first reads its line from memory, and evicts another. A streaming store does
// neither, but whoever reads the result must fetch it from memory. So it pays where the result
// would not have stayed in the last cache anyway. Machine code holds no size: it has both kinds of
// store, and RoutineArguments::streamed picks one.
#pragma once

#include <cstdint>

#include "kernels/jit/launch.h"
#include "kernels/runtime/step.h"

namespace opkiln {

// A bit for each operand of the launch whose stores should bypass the caches.
uint64_t StreamedStores(const jit::Launch& launch, const BufferAssignment& memory,
                        const Step::Context& context);

// Other threads may see such stores late, unless this follows them.
void FenceStreamedStores();

}  // namespace opkiln
