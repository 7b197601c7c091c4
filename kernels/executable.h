// Runs a plan's tiles.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/ir/plan.h"
#include "kernels/jit/jit.h"
#include "kernels/sim/profile.h"
#include "kernels/tensor/buffer.h"

namespace opkiln {

// A plan with the machine code of each launch. Both live as long as any copy of it.
struct Executable {
  std::shared_ptr<const Plan> plan;
  std::vector<std::shared_ptr<const Code>> code;
  // Set in place of `code` for the sim engine and for a plugin. It does the whole run on the
  // calling thread, once every input is there, and stops soon after `cancelled` is set.
  std::function<absl::StatusOr<sim::Profile>(absl::Span<const Buffer> buffers, bool trace,
                                             const std::atomic<bool>& cancelled)>
      simulate;

  // Runs the tiles from `begin` to `end` of launch `index` and its followers on the calling
  // thread. Other threads may run its other tiles meanwhile. An index out of range is
  // INVALID_ARGUMENT, and leaves the results unfinished.
  //
  // A preemptible launch calls `yield` every so often, and ends as CANCELLED if that gives false.
  absl::Status RunTiles(
      size_t index, absl::Span<const Buffer> buffers, int64_t begin, int64_t end,
      absl::FunctionRef<bool()> yield = [] { return true; }) const;

  // Runs every launch on the calling thread.
  absl::Status Run(absl::Span<const Buffer> buffers) const;
};

// Completes a list of the plan's inputs with its outputs, constants and intermediates.
// `prepared` has those of its preparations that exist already, and an empty buffer for any other.
void AddBuffers(const Plan& plan, std::vector<Buffer>& buffers,
                absl::FunctionRef<Buffer(int64_t)> allocate,
                absl::Span<const Buffer> prepared = {});

// How many tiles, from the first, can run when only the first `filled` bytes of each buffer are
// there.
int64_t TilesReady(const Launch& launch, const Plan& plan, absl::Span<const int64_t> filled);

// How many bytes of a store's buffer, from the first, are final after the first `tiles` tiles.
int64_t BytesStored(const Launch& launch, const Plan& plan, const Launch::Operand& store,
                    int64_t tiles);

}  // namespace opkiln
