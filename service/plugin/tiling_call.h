#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "service/host/clock.h"
#include "service/plugin/binding.h"
#include "service/plugin/worker_pool.h"

namespace opkiln::plugin {

// Runs the operator's InferShape and TilingFunc in a process of their own, as a Binding::Tiler.
absl::Status RunHostCode(const Spec& spec, Binding& binding, const std::vector<bool>& is_open,
                         const WorkerPool& workers, Duration timeout,
                         absl::FunctionRef<bool()> is_cancelled);

}  // namespace opkiln::plugin
