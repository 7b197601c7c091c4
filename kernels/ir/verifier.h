// Checks the compiler's own work, so that its mistake is an INTERNAL error and never a wrong
// result or a stray access.
#pragma once

#include "absl/status/status.h"
#include "kernels/ir/buffers.h"
#include "kernels/ir/kernel.h"
#include "kernels/ir/program.h"

namespace opkiln {

// Operands come before their users, and dtypes and shapes agree with each primitive.
absl::Status Verify(const Program& program);

// The same for dtypes, and every access stays inside its buffer of `plan`.
absl::Status Verify(const Kernel& kernel, const BufferAssignment& memory);

}  // namespace opkiln
