#pragma once

#include "absl/types/span.h"

namespace opkiln::plugin {

// A server runs plugins in workers, which are processes of its own binary: see worker_pool.h. In
// such a process this serves jobs and exits. In any other it returns, so `main` calls it first.
void RunIfWorker(absl::Span<char* const> arguments);

}  // namespace opkiln::plugin
