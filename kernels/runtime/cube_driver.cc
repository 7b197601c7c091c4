// Calls a contraction's code over one tile. Its rows have a table of addresses, so that a patch can
// take any of them.
#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/container/inlined_vector.h"
#include "kernels/runtime/drivers.h"

namespace opkiln {
namespace {

using jit::Launch;

// A smaller tensor is likely to be in the second cache.
constexpr int64_t kFarBytes = int64_t{1} << 20;

// A panel of a single block has too few sums to keep the multipliers busy.
int64_t PanelWidth(int64_t columns_left) {
  return columns_left == kPanelColumns + kCubeLanes ? kPanelColumns - kCubeLanes
                                                    : std::min(columns_left, kPanelColumns);
}

// Less the padding of a convolution's last block of filters.
int64_t UsedColumns(const Launch& launch) {
  const std::optional<Margins>& margins = launch.cube->contraction->margins;
  return launch.whole.columns - (margins ? kCubeLanes - margins->last_columns : 0);
}

// A costly epilogue leaves a call of the code time for fewer rows.
int64_t RowsAtOnce(const Launch& launch) {
  if (!launch.is_preemptible) return launch.tile.rows;
  constexpr int64_t kLongestCall = 4 * Preemption::kFullTank;
  const int64_t group =
      launch.routine.schedule == Schedule::kMatrixCube ? kMatrixCubeRows : kCubeRows;
  return RoundUp(CeilDiv(kLongestCall, launch.blocking.row_cost), group);
}

class CubeTile {
 public:
  CubeTile(const Launch& launch, RoutineFunction function, const TileMemory& memory,
           const Launch::Box& box, const RoutineArguments& arguments, int64_t most_terms)
      : launch_(launch),
        cube_(*launch.cube),
        blocking_(launch.blocking),
        sum_(launch.routine.exprs[launch.routine.Contraction()]),
        left_(launch.routine.exprs[sum_.operands[0]]),
        right_(launch.routine.exprs[sum_.operands[1]]),
        function_(function),
        arguments_(arguments),
        first_column_(box.start.columns),
        columns_(box.size.columns),
        used_columns_(UsedColumns(launch) - box.start.columns),
        term_bytes_(NumElements(cube_.contraction->terms) * SizeOf(left_.dtype)),
        most_bytes_(std::min(most_terms, term_bytes_) * SizeOf(left_.dtype)),
        row_table_(memory.row_table),
        table_(reinterpret_cast<intptr_t*>(arguments.scratch)),
        slots_(std::ssize(launch.operands)) {
    for (const Launch::Operand& operand : launch.operands) {
      operands_.push_back({StartOfBox(launch, operand, memory, box), operand.row_strides.back(),
                           operand.step_stride, operand.column_stride});
      const bool is_far = operand.buffer &&
                          memory.assignment.buffers[*operand.buffer].bytes >= kFarBytes &&
                          !memory.assignment.buffers[*operand.buffer].rows;
      if (is_far && std::ssize(operands_) == left_.slot + 1) call_.fetches_left = 1;
      // The processor itself follows blocks that are neighbours.
      has_far_results_ |=
          is_far && operand.is_store && operand.step_stride > kMostLanes * kCubeLanes;
    }
    call_.term_stride =
        cube_.contraction->layout->term_stride * SizeOf(right_.dtype) * TermsAtOnce(left_.dtype);
    call_.staged = arguments.scratch + blocking_.staged_offset;
    call_.scale_shift = cube_.contraction->scale_shift;
    arguments_.operands = operands_.data();
    arguments_.cube = &call_;
  }

  // The rows must be of one batch.
  bool Run(int64_t first, int64_t count) {
    Tabulate(first, count);
    // After the last columns, further rows of the batch start again at the first.
    const bool starts_again = first_column_ + columns_ == launch_.whole.columns &&
                              (first + count) % cube_.batch_rows != 0;
    next_tile_blocks_ = starts_again ? -first_column_ / kCubeLanes : CeilDiv(columns_, kCubeLanes);
    if (launch_.routine.schedule == Schedule::kMatrixCube) {
      if (!PointAtRows(strips_.front())) CopyRows(strips_.front());
    } else if (MustMultiplyMargins()) {
      return std::ranges::all_of(strips_,
                                 [&](const Strip& strip) { return RunWithMargins(strip); });
    }
    return RunStrips(strips_, blocking_.share_bytes);
  }

 private:
  // Rows of one region, from this entry of the table on. kSpareRows follow them.
  struct Strip {
    const jit::Region* region;
    int64_t entry;
    int64_t rows;
  };

  intptr_t* Entry(int64_t entry) const { return table_ + entry * slots_; }
  const std::byte* LeftAt(int64_t entry) const {
    return std::bit_cast<const std::byte*>(Entry(entry)[left_.slot]);
  }

  void Tabulate(int64_t first, int64_t count) {
    strips_.clear();
    entries_ = 0;
    const int64_t batch = first - first % cube_.batch_rows;
    int64_t start = batch;
    for (const jit::Region& region : blocking_.regions) {
      const int64_t begin = std::max<int64_t>(first - start, 0);
      const int64_t end = std::min(first + count - start, region.rows);
      start += region.rows;
      if (begin >= end) continue;
      strips_.push_back({&region, entries_, end - begin});
      for (int64_t index = begin; index < end;) index += AddRowsOf(region, batch, index, end);
      RepeatLastEntry();
      entries_ += kSpareRows;
    }
    // The first strip fetches the next weights, for which the longest has the most time.
    std::iter_swap(strips_.begin(), std::ranges::max_element(strips_, {}, &Strip::rows));
  }

  // The spare rows are multiplied and dropped, so they need only a left factor. The results of the
  // first are fetched ahead.
  void RepeatLastEntry() {
    const int64_t slots = slots_;
    intptr_t* const spare = Entry(entries_);
    std::copy_n(spare - slots, slots, spare);
    const intptr_t left = spare[left_.slot];
    for (int64_t row = 1; row < kSpareRows; ++row) spare[row * slots + left_.slot] = left;
  }

  // Adds the region's rows from `index` for as long as they are neighbours, and says how many.
  int64_t AddRowsOf(const jit::Region& region, int64_t batch, int64_t index, int64_t end) {
    const Shape& extents = region.extents;
    int64_t count = end - index;
    if (!extents.empty()) count = std::min(count, extents.back() - index % extents.back());
    int64_t row = batch;
    int64_t pitch = 1;
    for (size_t axis = extents.size(); axis-- > 0; index /= extents[axis]) {
      row += (region.start[axis] + index % extents[axis]) * pitch;
      pitch *= blocking_.places[axis];
    }
    return AddRows(row + index * pitch, count);
  }

  // Adds up to `count` of the launch's rows for as long as they are neighbours, and says how many.
  int64_t AddRows(int64_t row, int64_t count) {
    const Shape& extents = launch_.row_extents;
    count = std::min(count, extents.back() - row % extents.back());
    intptr_t* const entry = Entry(entries_);
    const int64_t slots = slots_;
    for (int64_t slot = 0; slot < slots; ++slot) entry[slot] = operands_[slot].address;
    if (row_table_ != nullptr) {
      for (int64_t slot = 0; slot < slots; ++slot) entry[slot] += row_table_[row * slots + slot];
      ++entries_;
      return 1;
    }
    for (size_t axis = extents.size(); axis-- > 0; row /= extents[axis]) {
      const int64_t index = row % extents[axis];
      for (int64_t slot = 0; slot < slots; ++slot)
        entry[slot] += index * launch_.operands[slot].row_strides[axis];
    }
    // Neighbouring slots go in pairs, which halves the stores.
    for (int64_t next = 0; next < slots; next += 2) {
      const int64_t slot = std::min(next, slots - 2);
      using Pair = intptr_t __attribute__((vector_size(2 * sizeof(intptr_t))));
      const Pair strides{operands_[slot].row_stride, operands_[slot + 1].row_stride};
      Pair addresses{entry[slot], entry[slot + 1]};
      for (int64_t i = 1; i < count; ++i) {
        addresses += strides;
        std::memcpy(entry + i * slots + slot, &addresses, sizeof(addresses));
      }
    }
    entries_ += count;
    return count;
  }

  // Matrices can take whole cache lines of evenly spaced rows where they are.
  bool PointAtRows(const Strip& strip) {
    call_.left = LeftAt(0);
    call_.left_bytes = term_bytes_;
    call_.left_stride = LeftAt(1) - LeftAt(0);
    const int64_t bits = std::bit_cast<intptr_t>(call_.left) | call_.left_stride | term_bytes_;
    bool suits = strip.region->runs.size() == 1 && strip.rows % kCubeLanes == 0 &&
                 bits % kMatrixRowBytes == 0;
    for (int64_t row = 2; suits && row < strip.rows; ++row) {
      suits = LeftAt(row) == call_.left + row * call_.left_stride;
    }
    return suits;
  }

  // Puts each row's terms side by side, with zeros for those that it lacks.
  void CopyRows(const Strip& strip) {
    std::byte* const copy = arguments_.scratch + blocking_.left_offset;
    call_.left = copy;
    call_.left_bytes = RoundUp(term_bytes_, kMatrixRowBytes);
    call_.left_stride = blocking_.left_stride;
    for (int64_t row = 0; row < strip.rows; ++row) {
      const std::byte* from = LeftAt(strip.entry + row);
      std::byte* const start = copy + row * call_.left_stride;
      std::byte* to = start;
      for (const TermRun& run : strip.region->runs) {
        std::fill(to, start + run.before, std::byte{});
        to = std::copy(from + run.begin, from + run.end, start + run.before);
      }
      std::fill(to, start + call_.left_bytes, std::byte{});
    }
  }

  bool MustMultiplyMargins() const {
    const std::optional<int> is_finite = launch_.routine.Find(Extra::kIsFinite);
    if (!is_finite) return false;
    const intptr_t address = operands_[launch_.routine.exprs[*is_finite].slot].address;
    return *std::bit_cast<const std::byte*>(address) == std::byte{};
  }

  bool RunWithMargins(const Strip& strip) {
    CopyRows(strip);
    for (int64_t row = 0; row < strip.rows + kSpareRows; ++row) {
      const std::byte* copy = call_.left + std::min(row, strip.rows - 1) * call_.left_stride;
      Entry(strip.entry + row)[left_.slot] = std::bit_cast<intptr_t>(copy);
    }
    const jit::Region whole{.runs = {{0, term_bytes_, 0}}, .shares = {0, 1}};
    return RunStrips({{&whole, strip.entry, strip.rows}}, term_bytes_);
  }

  // Takes the terms a share at a time, each time across all panels.
  bool RunStrips(absl::Span<const Strip> strips, int64_t share_bytes) {
    const int64_t shares = CeilDiv(term_bytes_, share_bytes);
    const int64_t share_stride = share_bytes / SizeOf(sum_.dtype) * call_.term_stride;
    const int64_t block_stride = operands_[right_.slot].step_stride;
    const intptr_t right = Entry(0)[right_.slot];
    call_.sums_stride = shares > 1 ? kPanelColumns * SizeOf(sum_.dtype) : 0;
    for (int64_t share = 0; share < shares; ++share) {
      std::byte* sums = arguments_.scratch + blocking_.sums_offset;
      for (int64_t column = 0; column < columns_; column += arguments_.columns) {
        arguments_.columns = PanelWidth(columns_ - column);
        call_.block = column / kCubeLanes;
        call_.used_columns = used_columns_ - column;
        call_.right = right + call_.block * block_stride;
        // Next is the next panel, or else the next share, or else the next tile.
        const int64_t end = column + arguments_.columns;
        call_.next_right = right + CeilDiv(end, kCubeLanes) * block_stride;
        if (end == columns_) {
          call_.next_right = share + 1 < shares
                                 ? right + share_stride
                                 : right + next_tile_blocks_ * block_stride - share * share_stride;
        }
        for (const Strip& strip : strips) {
          if (!RunPanel(strip, share, sums)) return false;
          call_.next_right = call_.right;
        }
        sums += entries_ * call_.sums_stride;
      }
    }
    return true;
  }

  bool RunPanel(const Strip& strip, int64_t share, std::byte* sums) {
    const jit::Region& region = *strip.region;
    const int64_t begin = region.shares[share];
    const int64_t end = region.shares[share + 1];
    if (begin == end || region.runs[begin].before >= most_bytes_) return true;
    Preemption* const preemption = arguments_.preemption;
    if (preemption != nullptr && !preemption->Checkpoint(strip.rows * blocking_.row_cost))
      return false;
    arguments_.rows = strip.rows;
    call_.addresses = Entry(strip.entry);
    call_.sums = sums + strip.entry * call_.sums_stride;
    call_.runs = &region.runs[begin];
    call_.run_count = end - begin;
    call_.resumes = begin > 0 ? 1 : 0;
    call_.finishes = end == std::ssize(region.runs) ? 1 : 0;
    TermRun last = region.runs[begin];
    if (most_bytes_ < term_bytes_ && last.before + last.end - last.begin >= most_bytes_) {
      last.end = last.begin + most_bytes_ - last.before;
      call_.runs = &last;
      call_.finishes = 1;
    }
    call_.fetches_results = has_far_results_ ? call_.finishes : 0;
    return function_(&arguments_);
  }

  const Launch& launch_;
  const Launch::Cube& cube_;
  const jit::Blocking& blocking_;
  const Expr& sum_;
  const Expr& left_;
  const Expr& right_;
  const RoutineFunction function_;
  RoutineArguments arguments_;
  CubeArguments call_{};
  absl::InlinedVector<RoutineOperand, 8> operands_;
  bool has_far_results_ = false;
  const int64_t first_column_;
  const int64_t columns_;
  const int64_t used_columns_;
  const int64_t term_bytes_;

  const int64_t most_bytes_;
  const intptr_t* const row_table_;
  intptr_t* const table_;
  const int64_t slots_;
  int64_t entries_ = 0;
  // From this tile's right factor to that of the next.
  int64_t next_tile_blocks_ = 0;
  absl::InlinedVector<Strip, 9> strips_;
};

}  // namespace

bool RunCubeTile(const Launch& launch, RoutineFunction function, const TileMemory& memory,
                 const Launch::Box& box, RoutineArguments arguments, int64_t most_terms) {
  CubeTile tile(launch, function, memory, box, arguments, most_terms);
  const int64_t batch_rows = launch.cube->batch_rows;
  const int64_t most = RowsAtOnce(launch);
  const int64_t end = box.start.rows + box.size.rows;
  for (int64_t row = box.start.rows; row < end;) {
    const int64_t count = std::min({end - row, batch_rows - row % batch_rows, most});
    if (!tile.Run(row, count)) return false;
    row += count;
  }
  return true;
}

}  // namespace opkiln
