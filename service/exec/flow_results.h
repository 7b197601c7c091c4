// A flow's results, in the form of any call's.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/ops/host_arguments.h"
#include "kernels/runtime/executable.h"
#include "service/exec/call_buffers.h"

namespace opkiln {

// The positions of a call's outputs that are no tensor, and have no bytes. Each starts a sequence
// of so many tensors, or else is an empty optional.
using OutputMarks = std::map<size_t, std::optional<int64_t>>;

struct FlowResults {
  // It has no step left, and its outputs are the results, with each sequence spread out.
  std::shared_ptr<const Executable> executable;
  OutputMarks marks;
};

// Adds the results' contents to the call's buffers.
absl::StatusOr<FlowResults> LayOutResults(const RunValues& results, CallBuffers& buffers);

}  // namespace opkiln
