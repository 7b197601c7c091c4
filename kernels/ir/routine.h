// The part of a kernel that becomes machine code. It holds no size, so many shapes share it.
// Sizes, strides and float attributes are its arguments, and C++ walks any further axes. The code
// cache's key is the routine's printed text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/ir/contraction.h"
#include "kernels/ir/primitive.h"

namespace opkiln {

// A routine runs over rows × steps × columns, and sweeps along the steps.
enum class Schedule : uint8_t {
  // Vectors run along the columns.
  kMap,        // One step.
  kTranspose,  // A map, of which some loads are contiguous along the steps.
  kColumnReduce,
  kColumnScan,
  kScatter,
  // A contraction and its epilogue, in vectors or in matrices. A step is a block of columns.
  kCube,
  kMatrixCube,
  // Vectors run along the steps, and there is one column.
  kRowReduce,
  kRowScan,
  kSort,
};

constexpr bool VectorsRunAlongSteps(Schedule schedule) { return schedule >= Schedule::kRowReduce; }

constexpr bool IsCube(Schedule schedule) {
  return schedule == Schedule::kCube || schedule == Schedule::kMatrixCube;
}

// The one order of every reduction. Its terms are cut into blocks. Within a block, term k joins
// lane k mod `lanes` in turn, and the lanes are then folded by halves. Blocks are joined by a
// pairwise tree. None of this depends on the host's vector width, the tiling or the threads.
struct ReductionOrder {
  int64_t lanes;
  int64_t block;
};
inline constexpr ReductionOrder kRowOrder{.lanes = 64, .block = 1024};
inline constexpr ReductionOrder kColumnOrder{.lanes = 1, .block = 8};

// A reduction of more than this many terms is first split into segments, which threads can share.
inline constexpr int64_t kLongestReduction = int64_t{1} << 18;
// The most partial results that the tree of such a reduction holds at once.
inline constexpr int kTreeDepth = 16;

// A row's running sums take this many terms at a time: each adds the one 1, 2, 4 and 8 before it.
inline constexpr int64_t kScanLanes = 16;

// No vector of any instruction set has more lanes.
inline constexpr int64_t kMostLanes = 64;

// A row reduction takes each pass over up to this many rows before the next pass.
inline constexpr int64_t kMostGroupedRows = 16;

// In a run of this many bytes, it pays to store a few elements first, and reach a cache line.
inline constexpr int64_t kAlignedRunBytes = 1024;
// The stores of so many operands, from the first, can bypass the caches.
inline constexpr int kStreamableOperands = 64;

// A transposition turns this many steps at a time.
inline constexpr int64_t kPanelSteps = 16;

// A sort gathers its candidates in room for a power of two of them: at least this many, and twice
// those that it keeps.
inline constexpr int64_t kLeastSortRoom = 64;

// The cube's code takes a panel of up to this many columns, and up to this many rows at a time.
inline constexpr int64_t kPanelColumns = 64;
inline constexpr int64_t kCubeRows = 6;
// It computes up to one group of rows too many, and fetches ahead for another.
inline constexpr int64_t kSpareRows = 2 * kCubeRows;
// In matrices, it takes this many rows at a time.
inline constexpr int64_t kMatrixCubeRows = 32;

struct Routine {
  // How the elements of one vector lie in memory.
  enum class Pace : uint8_t {
    kContiguous,
    kStrided,
    kCrosswise,  // Strided, but contiguous along the steps of a transposition.
  };

  struct Walk {
    bool along_steps = false;
    bool along_columns = false;
    Pace pace = Pace::kContiguous;
  };

  Schedule schedule = Schedule::kMap;
  std::vector<Expr> exprs;
  // One for each access.
  std::vector<Walk> walks;
  // Costly expressions that one pass over a row saves in scratch memory for the later passes.
  std::vector<int> saved;
  // Whether each turn of each loop is a checkpoint: see Preemption.
  bool has_checkpoints = false;
  CubeForm cube;

  // Along which axes each expression's value changes.
  std::vector<Walk> Movement() const;

  // The expressions that the pass of `root` evaluates: all that it needs short of sums.
  std::vector<bool> PassOf(int root) const;

  // Of a cube's routine: its contraction, and the load of the left (0) or the right (1) factor.
  int Contraction() const;
  const Expr& Factor(int side) const { return exprs[exprs[Contraction()].operands[side]]; }
  // The operand of the contraction that has this role, if any.
  std::optional<int> Find(Extra extra) const;

  // Roughly the vector instructions of an expression.
  int CostOf(int id) const;

  // How many lines of scratch memory the code uses.
  int ScratchLines() const;
};

// The calling convention of machine code. Strides count bytes.
struct RoutineOperand {
  intptr_t address;
  int64_t row_stride;
  int64_t step_stride;
  int64_t column_stride;
};
// An index that was out of range, or a guard that failed.
struct Fault {
  static constexpr int64_t kGuard = -1;

  int64_t index;
  int64_t size;
  // Or kGuard.
  int64_t node;
  // Whether the index's bits are a uint64's.
  int64_t is_unsigned;
};
// Terms that are neighbours in the left factor: the bytes from its first term.
struct TermRun {
  int64_t begin;
  int64_t end;
  // The bytes of all earlier terms, were they side by side.
  int64_t before;
};
// Some of the terms of one panel.
struct CubeArguments {
  // For each row, and kSpareRows more, the address of each operand.
  const intptr_t* addresses;
  // The panel's first block, from those addresses.
  int64_t block;
  // The sums of its later columns are a block's padding, and need not be computed.
  int64_t used_columns;
  const TermRun* runs;
  int64_t run_count;
  // The right factor's first term, the same moved to what the next call reads, and the step to the
  // next terms.
  intptr_t right;
  intptr_t next_right;
  int64_t term_stride;
  // Room for kPanelColumns sums a row. With a stride of 0, all groups of rows share the first's.
  std::byte* sums;
  int64_t sums_stride;
  // Whether earlier terms are in the sums, and whether these are the last.
  int64_t resumes;
  int64_t finishes;
  // Whether the left factor, and what the epilogue touches, are worth fetching ahead.
  int64_t fetches_left;
  int64_t fetches_results;
  // For matrices, in place of the runs: each row's terms side by side and filled up with zeros, in
  // room for whole groups of rows.
  const std::byte* left;
  int64_t left_bytes;
  int64_t left_stride;
  // Room for a staged panel: kPanelColumns of each term, and of kCubeLanes more.
  std::byte* staged;
  // As in Contraction.
  int64_t scale_shift;
};
// How a long tile gives way. Each checkpoint takes its cost from the fuel, and calls `refuel` once
// that is below zero. The call may block while others run, and gives false if the tile must stop.
struct Preemption {
  // In the units of jit::Launch::tile_cost.
  static constexpr int64_t kFullTank = 250'000;

  int64_t fuel;
  bool (*refuel)(Preemption*);

  bool Checkpoint(int64_t cost) { return (fuel -= cost) >= 0 || refuel(this); }
};
struct RoutineArguments {
  const RoutineOperand* operands;
  const uint64_t* scalars;
  const MathFunction* library;
  Fault* fault;
  // Each line has room for whole vectors over one row's steps, or over its columns.
  std::byte* scratch;
  int64_t scratch_line_bytes;
  // Each at least 1.
  int64_t rows;
  int64_t steps;
  int64_t columns;
  const CubeArguments* cube;
  // Null unless the launch is preemptible.
  Preemption* preemption;
  // A bit for each operand whose whole cache lines may bypass the caches. The caller must fence.
  uint64_t streamed;
};
// Gives false after it has set the fault, or when a checkpoint has stopped it.
using RoutineFunction = bool (*)(const RoutineArguments*);

}  // namespace opkiln
