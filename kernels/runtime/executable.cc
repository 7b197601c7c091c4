#include "kernels/runtime/executable.h"

#include <algorithm>
#include <iterator>

#include "kernels/tensor/status.h"

namespace opkiln {

int64_t Executable::DeviceBytes(int threads) const {
  int64_t scratch = 0;
  for (const auto& step : steps) {
    const Step::Traits& traits = step->traits();
    scratch = std::max(scratch, traits.scratch_bytes * std::min<int64_t>(traits.tiles, threads));
  }
  return memory->DeviceBytes() + scratch;
}

absl::Status Executable::Run(absl::Span<const Buffer> buffers) const {
  for (const auto& step : steps) RETURN_IF_ERROR(step->Run({buffers}, 0, step->traits().tiles));
  return absl::OkStatus();
}

std::vector<KernelSummary> Executable::Kernels() const {
  std::vector<KernelSummary> kernels;
  for (const auto& step : steps) std::ranges::move(step->Kernels(), std::back_inserter(kernels));
  return kernels;
}

}  // namespace opkiln
