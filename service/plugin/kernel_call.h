#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/sim/profile.h"
#include "kernels/tensor/buffer.h"
#include "service/host/clock.h"
#include "service/plugin/binding.h"
#include "service/plugin/worker_pool.h"

namespace opkiln::plugin {

struct KernelCall {
  const Spec& spec;
  const Binding& binding;
  // It may lack omitted inputs at its end.
  absl::Span<const Buffer> inputs;
  absl::Span<const Buffer> outputs;
  bool trace;
};

// Runs the kernel in a process of its own, on a copy of the inputs. It fails as Supervisor::Run
// does.
absl::StatusOr<sim::Profile> RunKernel(const KernelCall& call, const WorkerPool& workers,
                                       Duration timeout, absl::FunctionRef<bool()> is_cancelled);

}  // namespace opkiln::plugin
