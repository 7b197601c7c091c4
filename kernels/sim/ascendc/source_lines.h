// From a kernel's machine code back to its source, by its debug information. Not thread-safe.
#pragma once

#include "kernels/sim/site.h"

namespace opkiln::sim {

// Messages go to clients, who have no use for the folders of whoever built the kernel.
Site WithoutFolder(const char* file, int line);

// The kernel's own line to which this call returns. Lines of opkiln's headers and of the system's
// do not count, so it may be unknown.
Site LineOfCall(const void* return_address);

// Reading the debug information takes longer than most kernels. After this, the processes that this
// one forks share the lines that any of them has looked up. They must run one at a time.
void ShareLinesWithChildren();

// The innermost such line on the stack, also from a signal's handler. `code` is any address in the
// kernel's program or library.
Site LineOnStack(const void* code);

}  // namespace opkiln::sim
