// What a call runs: a sequence of steps over numbered buffers.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/ir/buffers.h"
#include "kernels/jit/jit.h"
#include "kernels/runtime/step.h"

namespace opkiln {

struct Flow;

// An operator, a graph or a plugin, made ready for inputs of certain shapes. It can run once each
// of its routines has code. From then on it never changes, and any number of calls may share it.
struct Executable {
  // A routine that one or more steps call. The key and the routine belong to the steps.
  struct Symbol {
    absl::string_view key;
    const Routine* routine = nullptr;
    std::shared_ptr<const Code> code;
  };

  // The device memory of a run on so many threads, inputs included.
  int64_t DeviceBytes(int threads = 1) const;

  // Runs every step on the calling thread.
  absl::Status Run(absl::Span<const Buffer> buffers) const;

  std::vector<KernelSummary> Kernels() const;

  // It keeps the steps' plan alive too.
  std::shared_ptr<const BufferAssignment> memory;
  // No two have the same key. The steps point into this list, so it must not be resized.
  std::vector<Symbol> symbols;
  std::vector<std::unique_ptr<const Step>> steps;
  // The inputs that the only output may overwrite, since each is read once, and in step with it.
  std::vector<int> donors;
  // How often a run fills a unified buffer.
  int64_t tiles = 0;
  // The host memory that all this takes, without the code.
  int64_t host_bytes = 0;
  // Set if no one plan can hold the call. It then has no step and no buffer, and is interpreted.
  std::shared_ptr<const Flow> flow;
};

}  // namespace opkiln
