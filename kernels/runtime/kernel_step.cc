#include "kernels/runtime/kernel_step.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "kernels/runtime/drivers.h"
#include "kernels/runtime/shared_product.h"
#include "kernels/runtime/streaming.h"

namespace opkiln {
namespace {

using jit::Launch;

// Calls `yield` whenever the fuel runs out.
class Yielder : public Preemption {
 public:
  explicit Yielder(absl::FunctionRef<bool()> yield)
      : Preemption{kFullTank, Refuel}, yield_(yield) {}

  bool has_stopped() const { return has_stopped_; }

 private:
  static bool Refuel(Preemption* preemption) {
    auto& self = *static_cast<Yielder*>(preemption);
    self.fuel = kFullTank;
    self.has_stopped_ = !self.yield_();
    return !self.has_stopped_;
  }

  absl::FunctionRef<bool()> yield_;
  bool has_stopped_ = false;
};

// The tiles before a whole multiple of this cover a prefix of every sequential operand. The strips
// of a sweep down the columns do so only together.
int64_t TilesInOrder(const Launch& launch) {
  return launch.whole.steps > 1 ? launch.grid().columns : 1;
}

// How many tiles from `first` on, up to `end`, one call of the code can take together.
int64_t TilesInOneBox(const Launch& launch, const Launch::Size& grid, int64_t first, int64_t end) {
  if (launch.cube) return 1;
  if (grid.steps == 1 && grid.columns == 1) return end - first;
  // Other schedules have scratch memory for only one tile's columns.
  if (launch.routine.schedule != Schedule::kMap) return 1;
  return std::min(end - first, grid.columns - first % grid.columns);
}

Launch::Box BoxOfTiles(const Launch& launch, const Launch::Size& grid, int64_t first,
                       int64_t count) {
  Launch::Box box = launch.BoxOf(grid, first);
  if (count == 1) return box;
  const Launch::Box last = launch.BoxOf(grid, first + count - 1);
  box.size.rows = last.start.rows + last.size.rows - box.start.rows;
  box.size.columns = last.start.columns + last.size.columns - box.start.columns;
  return box;
}

// The greatest Extra::kReach of the box's rows.
int64_t ReachOf(const Launch& cube, const TileMemory& memory, const Launch::Box& box) {
  const Launch::Operand& reach =
      cube.operands[cube.routine.exprs[*cube.routine.Find(Extra::kReach)].slot];
  const intptr_t start = StartOfBox(cube, reach, memory, box);
  int32_t most = 1;
  for (int64_t row = box.start.rows; row < box.start.rows + box.size.rows; ++row)
    most = std::max(most, *std::bit_cast<const int32_t*>(AddressInRow(cube, reach, start, row)));
  return most;
}

// Whether other calls may have the very same right factor: an input, or what one was prepared to.
bool MayShareRight(const jit::Plan& plan, const Launch& cube) {
  const int buffer = *cube.operands[cube.routine.Factor(1).slot].buffer;
  const Plan::Storage& storage = plan.buffers[buffer];
  return buffer < plan.inputs ? storage.is_resident : !storage.arena_offset && !storage.contents;
}

class KernelStep final : public Step {
 public:
  // A store to an output's buffer, which no later launch writes.
  struct FinalStore {
    const Launch* launch;
    const Launch::Operand* operand;
  };
  using Symbols = absl::InlinedVector<const Executable::Symbol*, 1>;

  // There is a symbol for each launch of the chain.
  KernelStep(const jit::Plan& plan, absl::Span<const Launch> chain, Symbols symbols,
             std::vector<FinalStore> final_stores)
      : Step(TraitsOfChain(plan, chain, final_stores)),
        plan_(plan),
        chain_(chain),
        symbols_(std::move(symbols)),
        final_stores_(std::move(final_stores)),
        scratch_bytes_(ScratchBytes(plan, chain)) {}

  absl::Status Run(const Context& context, int64_t begin, int64_t end) const override {
    const Buffer scratch = Scratch();
    const TileMemory memory{plan_, context.buffers, scratch.data()};
    Fault fault{};
    Yielder yielder(context.yield);
    RoutineArguments arguments{.library = MathLibrary(),
                               .fault = &fault,
                               .scratch = scratch.data() + RowsBytes(plan_, chain_),
                               .preemption = traits().yields ? &yielder : nullptr};
    if (chain_.size() == 1) arguments.streamed = StreamedStores(chain_.front(), plan_, context);
    const absl::Cleanup fence = [&] {
      if (arguments.streamed != 0) FenceStreamedStores();
    };
    const Launch::Size grid = chain_.front().grid();
    for (int64_t tile = begin, count = 0; tile < end; tile += count) {
      count = chain_.size() == 1 ? TilesInOneBox(chain_.front(), grid, tile, end) : 1;
      if (RunChain(memory, grid, tile, count, arguments)) continue;
      return yielder.has_stopped() ? absl::CancelledError("the call was cancelled")
                                   : Describe(fault, plan_.nodes);
    }
    return absl::OkStatus();
  }

  int64_t TilesReady(absl::Span<const int64_t> received) const override {
    int64_t tiles = traits().tiles;
    for (const Launch& launch : chain_) tiles = std::min(tiles, TilesReadyIn(launch, received));
    return tiles;
  }

  void NoteFinalBytes(int64_t tiles, absl::Span<int64_t> by_buffer) const override {
    for (const auto [launch, store] : final_stores_) {
      if (tiles < launch->tiles() && !store->is_sequential) continue;
      by_buffer[*store->buffer] = StartOf(*launch, *store, tiles - tiles % TilesInOrder(*launch));
    }
  }

  std::vector<KernelSummary> Kernels() const override {
    const Launch& head = chain_.front();
    KernelSummary kernel(head, plan_);
    for (const Launch& launch : chain_.subspan(1)) kernel.Add(launch);
    kernel.tiles = head.tiles() * head.passes;
    kernel.runs_once = head.prepares.has_value();
    return {kernel};
  }

  ProductRows RowsIn(const Context& context) const override {
    const Launch& launch = chain_.front();
    ProductRows rows{&launch, symbols_.front()->code->function()};
    for (const Launch::Operand& operand : launch.operands)
      rows.starts.push_back(StartOfBox(launch, operand, {plan_, context.buffers, nullptr}, {}));
    return rows;
  }

 private:
  // Runs so many tiles from `first` through each launch. Gives false when the code does.
  bool RunChain(const TileMemory& memory, const Launch::Size& grid, int64_t first, int64_t count,
                RoutineArguments arguments) const {
    const int64_t keys = chain_.front().stops_at_reach
                             ? ReachOf(chain_.back(), memory, chain_.back().BoxOf(grid, first))
                             : INT64_MAX;
    for (size_t i = 0; i < chain_.size(); ++i) {
      const Launch& launch = chain_[i];
      arguments.scalars = launch.scalars.data();
      arguments.scratch_line_bytes = launch.scratch_line_bytes;
      const RoutineFunction function = symbols_[i]->code->function();
      Launch::Box box = BoxOfTiles(launch, grid, first, count);
      // The keys are the terms of the last launch, and the steps or the columns of the others.
      const bool is_last = i + 1 == chain_.size();
      int64_t& size =
          launch.routine.schedule == Schedule::kRowReduce ? box.size.steps : box.size.columns;
      if (!is_last) size = std::min(size, keys);
      if (launch.cube
              ? !RunCubeTile(launch, function, memory, box, arguments, is_last ? keys : INT64_MAX)
              : !RunVectorTile(launch, function, memory, box, arguments)) {
        return false;
      }
    }
    return true;
  }

  static int64_t RowsBytes(const jit::Plan& plan, absl::Span<const Launch> chain) {
    return chain.size() > 1 ? plan.rows_bytes : 0;
  }

  static int64_t ScratchBytes(const jit::Plan& plan, absl::Span<const Launch> chain) {
    int64_t bytes = 0;
    for (const Launch& launch : chain) bytes = std::max(bytes, launch.scratch_bytes());
    return RowsBytes(plan, chain) + bytes;
  }

  static Traits TraitsOfChain(const jit::Plan& plan, absl::Span<const Launch> chain,
                              const std::vector<FinalStore>& final_stores) {
    const Launch& head = chain.front();
    const int64_t scratch = ScratchBytes(plan, chain);
    const auto streams = [&](const FinalStore& store) {
      return store.launch == &head && store.operand->is_sequential;
    };
    return {.tiles = head.tiles(),
            .tile_cost = head.tile_cost,
            .scratch_bytes = head.is_preemptible || scratch > kThreadScratchBytes ? scratch : 0,
            .yields = head.is_preemptible,
            .streams_output = std::ranges::any_of(final_stores, streams),
            .prepares = head.prepares,
            .is_shareable = chain.size() == 1 && IsShareable(head) && MayShareRight(plan, head),
            .guesses = std::ranges::any_of(chain, [](const Launch& launch) {
              return std::ranges::count(launch.routine.exprs, Primitive::kGuard, &Expr::primitive) >
                     0;
            })};
  }

  Buffer Scratch() const {
    if (traits().scratch_bytes > 0) return Buffer::Allocate(scratch_bytes_);
    return {nullptr, ThreadScratch(scratch_bytes_), scratch_bytes_};
  }

  // The offset in a sequential operand at which this tile starts.
  int64_t StartOf(const Launch& launch, const Launch::Operand& operand, int64_t tile) const {
    const int64_t bytes = plan_.buffers[*operand.buffer].bytes;
    if (tile == launch.tiles()) return bytes;
    const Launch::Size start = launch.BoxOf(launch.grid(), tile).start;
    return start.rows * (bytes / launch.whole.rows) + start.steps * operand.step_stride +
           start.columns * operand.column_stride;
  }

  int64_t TilesReadyIn(const Launch& launch, absl::Span<const int64_t> received) const {
    const int64_t group = TilesInOrder(launch);
    int64_t groups = launch.tiles() / group;
    for (const Launch::Operand& load : launch.operands) {
      // Any other buffer is complete before the launch that reads it.
      if (load.is_store || load.buffer.value_or(plan_.inputs) >= plan_.inputs) continue;
      const int64_t bytes = received[*load.buffer];
      if (bytes == plan_.buffers[*load.buffer].bytes) continue;
      // Every segment of a row reads a load that does not move along it.
      const bool is_read_again = launch.tile.steps < launch.whole.steps && load.step_stride == 0;
      if (!load.is_sequential || is_read_again) return 0;
      const auto is_there = [&](int64_t count) {
        return StartOf(launch, load, count * group) <= bytes;
      };
      const auto counts = std::views::iota(int64_t{1}, groups + 1);
      groups = std::ranges::partition_point(counts, is_there) - counts.begin();
    }
    return groups * group;
  }

  const jit::Plan& plan_;
  const absl::Span<const Launch> chain_;
  const Symbols symbols_;
  const std::vector<FinalStore> final_stores_;
  const int64_t scratch_bytes_;
};

// Lists each routine once. Gives the position of each launch's routine in that list.
std::vector<int> AddSymbols(const jit::Plan& plan, std::vector<Executable::Symbol>& symbols) {
  absl::flat_hash_map<absl::string_view, int> positions;
  std::vector<int> by_launch;
  by_launch.reserve(plan.launches.size());
  for (const Launch& launch : plan.launches) {
    const auto [entry, is_new] = positions.emplace(launch.code_key, symbols.size());
    if (is_new) symbols.push_back({launch.code_key, &launch.routine});
    by_launch.push_back(entry->second);
  }
  return by_launch;
}

// The last store to each output's buffer.
absl::flat_hash_map<int, const Launch::Operand*> LastStores(const jit::Plan& plan) {
  absl::flat_hash_map<int, const Launch::Operand*> stores;
  for (const Plan::Output& output : plan.outputs) stores[output.buffer] = nullptr;
  for (const Launch& launch : plan.launches) {
    for (const Launch::Operand& operand : launch.operands) {
      const auto entry = operand.is_store ? stores.find(*operand.buffer) : stores.end();
      if (entry != stores.end()) entry->second = &operand;
    }
  }
  return stores;
}

// Where a plan is one map with one result, that can overwrite an input which it reads in step, and
// which is then still in the cache.
std::vector<int> DonorsOf(const jit::Plan& plan) {
  if (plan.launches.size() != 1 || plan.outputs.size() != 1) return {};
  const Launch& launch = plan.launches.front();
  const int result = plan.outputs.front().buffer;
  const auto is_walked_once = [&](int buffer) {
    const auto is_of = [&](const Launch::Operand& operand) { return operand.buffer == buffer; };
    return std::ranges::count_if(launch.operands, is_of) == 1 &&
           std::ranges::find_if(launch.operands, is_of)->is_sequential;
  };
  if (launch.routine.schedule != Schedule::kMap || result < plan.inputs ||
      std::ranges::count(launch.routine.exprs, Primitive::kGather, &Expr::primitive) > 0 ||
      std::ranges::count(launch.operands, true, &Launch::Operand::is_store) > 1 ||
      !is_walked_once(result)) {
    return {};
  }
  std::vector<int> donors;
  for (int input = 0; input < plan.inputs; ++input) {
    const bool is_as_large = plan.buffers[input].bytes == plan.buffers[result].bytes;
    if (is_as_large && is_walked_once(input)) donors.push_back(input);
  }
  return donors;
}

int64_t HostBytesOf(const jit::Plan& plan) {
  int64_t bytes = int64_t{sizeof(plan)} + plan.HostBytes() + HeapBytes(plan.launches);
  for (const Launch& launch : plan.launches) {
    bytes += int64_t{sizeof(KernelStep)} + launch.HostBytes() + HeapBytes(launch.blocking.regions) +
             static_cast<int64_t>(launch.code_key.capacity());
    for (const jit::Region& region : launch.blocking.regions) bytes += HeapBytes(region.runs);
  }
  return bytes;
}

}  // namespace

Executable ToExecutable(std::shared_ptr<const jit::Plan> plan) {
  Executable executable{.donors = DonorsOf(*plan), .host_bytes = HostBytesOf(*plan)};
  const std::vector<int> positions = AddSymbols(*plan, executable.symbols);
  const auto last_stores = LastStores(*plan);
  for (size_t next = 0; next < plan->launches.size();) {
    const absl::Span<const Launch> chain = plan->ChainAt(next);
    KernelStep::Symbols symbols;
    std::vector<KernelStep::FinalStore> final_stores;
    for (const Launch& launch : chain) {
      executable.tiles += launch.tiles() * launch.passes;
      symbols.push_back(&executable.symbols[positions[next++]]);
      for (const Launch::Operand& operand : launch.operands) {
        const auto last = operand.is_store ? last_stores.find(*operand.buffer) : last_stores.end();
        if (last != last_stores.end() && last->second == &operand) {
          final_stores.push_back({&launch, &operand});
        }
      }
    }
    executable.steps.push_back(
        std::make_unique<KernelStep>(*plan, chain, std::move(symbols), std::move(final_stores)));
  }
  executable.memory = std::move(plan);
  return executable;
}

}  // namespace opkiln
