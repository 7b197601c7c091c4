// The unit of work that a call runs.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/ir/loop_nest.h"
#include "kernels/ir/plan.h"
#include "kernels/sim/profile.h"
#include "kernels/tensor/buffer.h"

namespace opkiln {

// A kernel as `opkiln explain` and a call's kernel times show it.
struct KernelSummary {
  // The first of the kernel's loop nests names the nodes of all. The plan must outlive the summary.
  KernelSummary(const LoopNest& first, const Plan& plan);
  void Add(const LoopNest& nest);

  // The titles of the nodes whose work it does.
  std::vector<std::string> nodes;
  int64_t tiles = 0;
  // Whether it works on resident tensors alone, so that later calls skip it.
  bool runs_once = false;
  // The numbers of its buffers.
  std::vector<int> reads;
  std::vector<int> writes;
  std::vector<const Routine*> routines;
};

namespace jit {
struct Launch;
}  // namespace jit

// One call's part of a product. runtime/shared_product.h joins several.
struct ProductRows {
  // The address of the weights.
  intptr_t weights() const;

  const jit::Launch* launch = nullptr;
  RoutineFunction function = nullptr;
  // Where each operand starts.
  absl::InlinedVector<intptr_t, 8> starts;
};

// Reads some of a call's buffers and writes others. It is a compiled kernel, a simulation or a
// plugin. Its work comes in tiles, which may run in any order and on any number of threads at once.
// A step never changes, so all calls of one executable share it.
class Step {
 public:
  // What a scheduler needs to know of a step.
  struct Traits {
    // The cost of a tile that takes as long as it takes.
    static constexpr int64_t kUnknownCost = int64_t{1} << 50;

    int64_t tiles = 1;
    // About the nanoseconds of one tile.
    int64_t tile_cost = kUnknownCost;
    // The device memory that each running tile takes beside the call's buffers.
    int64_t scratch_bytes = 0;
    // Whether a tile may be long, and so calls `yield`.
    bool yields = false;
    // Whether it runs on a simulated SoC, and gives a profile.
    bool simulates = false;
    // Whether the start of some output is final before its last tile has run.
    bool streams_output = false;
    // The number of the preparation that is its only purpose, if there is one.
    std::optional<int> prepares;
    // Whether it is a product of a few rows by weights, which calls can take together.
    bool is_shareable = false;
    // Whether it can end as a wrong guess.
    bool guesses = false;
  };

  // What one run lends to its steps.
  struct Context {
    static bool NeverYield() { return true; }
    static inline const std::atomic<bool> kNeverCancelled = false;

    absl::Span<const Buffer> buffers;
    // May block while other work runs. A tile ends as CANCELLED if this gives false.
    absl::FunctionRef<bool()> yield = NeverYield;
    // A step that must not block watches this instead.
    const std::atomic<bool>& cancelled = kNeverCancelled;
    // If this is set, a simulation leaves its profile here, with a trace if that is asked for.
    std::optional<sim::Profile>* profile = nullptr;
    bool trace = false;
    // Whether outputs are read as soon as they are made, and so should stay in the cache.
    bool caches_outputs = false;
  };

  virtual ~Step() = default;

  const Traits& traits() const { return traits_; }

  // Runs the tiles from `begin` up to `end` on the calling thread. A failure, such as an index out
  // of range, leaves the results unfinished.
  virtual absl::Status Run(const Context& context, int64_t begin, int64_t end) const = 0;

  // How many tiles, from the first, can run when only the first `received` bytes of each input are
  // there. It is only asked while some bytes are missing.
  virtual int64_t TilesReady(absl::Span<const int64_t> /*received*/) const { return 0; }

  // Notes how many bytes of each output's buffer are final once the first `tiles` tiles have run. A
  // step need not, since all outputs are final after the last step.
  virtual void NoteFinalBytes(int64_t /*tiles*/, absl::Span<int64_t> /*by_buffer*/) const {}

  // For a step that is shareable: its rows in this run.
  virtual ProductRows RowsIn(const Context& /*context*/) const { return {}; }

  // The kernels that the compiler has made for it.
  virtual std::vector<KernelSummary> Kernels() const { return {}; }

 protected:
  explicit Step(const Traits& traits) : traits_(traits) {}

 private:
  const Traits traits_;
};

}  // namespace opkiln
