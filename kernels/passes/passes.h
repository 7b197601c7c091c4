// The passes from a graph to a plan. Each has a file of its own, and compiler.cc runs them.
// The time of each grows with the number of nodes, and no faster.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/dsl/value.h"
#include "kernels/engine.h"
#include "kernels/ir/graph.h"
#include "kernels/ir/kernel.h"
#include "kernels/ir/program.h"
#include "kernels/jit/launch.h"
#include "kernels/lower/constant_evaluator.h"
#include "kernels/sim/engine/launch.h"
#include "kernels/soc/soc.h"

namespace opkiln {

// What the passes work on. Each fills or rewrites one level: the graph, the program, the kernels,
// or the plan of the engine.
struct Compilation {
  Plan& plan() { return engine == Engine::kJit ? static_cast<Plan&>(jit) : sim; }

  dsl::Target target() const {
    return engine == Engine::kJit ? dsl::Target{true, leeway} : dsl::Target();
  }

  // A pass calls this for each node or kernel, with the number of stages that it has handled since
  // the last time. It gives CANCELLED if planning must stop.
  absl::Status Checkpoint(int64_t work) const {
    return !keep_going || keep_going(work) ? absl::OkStatus()
                                           : absl::CancelledError("planning was stopped");
  }

  Graph graph;
  const Soc& soc;
  Engine engine = Engine::kJit;
  // The best that the engine has.
  Multiplier multiplier = Multiplier::kVectors;
  // As in PlanOptions.
  std::function<bool(int64_t)> keep_going;
  // Only the jit engine uses any.
  Leeway leeway;

  // For a section of a graph: an entry for each of the first outputs, which only later sections
  // read. Where one is a small constant, Check leaves it here, and the plan has no such output.
  std::vector<std::optional<Graph::Input>> handed_on;

  Program program;
  // How many stages the nodes have become.
  int64_t lowered_stages = 0;
  int64_t folding_budget = kFoldingBudget;
  std::vector<Kernel> kernels;
  jit::Plan jit;
  sim::Plan sim;
};

// Inserts TransData where a node cannot take a tensor in the format that it has, and where a result
// must be in another. A tensor is converted to each format once, so inverse pairs cancel. This
// pass comes first, so that an operator's definition sees no block that it has not asked for.
//
//   before: Less(float16 NC1HWC0, float16 NC1HWC0)
//   after:  TransData to NCHW twice, Less, TransData to NC1HWC0, since bool has another C0
absl::Status Convert(Compilation& compilation);

// Checks each node against its operator, widens its operands to one dtype, and lowers it by its
// definition. No later pass can blame the caller.
//
//   before: Relu(float16[8])
//   after:  cast to float32, max with 0, cast to float16
absl::Status Check(Compilation& compilation);

// Computes the small tensors that follow from shapes, constants and weights alone.
//
//   before: x * Sqrt(Cast(Gather(Shape(x), 2)))
//   after:  x * 8
absl::Status Fold(Compilation& compilation);
// The same for a program that a later pass has written.
void FoldConstants(Program& program, Compilation& compilation);

// Rewrites reductions until each runs along neighbouring axes, and over neither too many terms for
// one thread nor fewer than two. Only the shape decides, so every SoC sums in the same order.
//
//   before: sum of [4,5,6] along 0 and 2      sum of [1000000]
//   after:  sum along 2, then along 0         sums of 62 segments, then their sum
absl::Status Split(Compilation& compilation);
// The same for a program that a later pass has written.
void SplitReductions(Program& program);

// Gathers stages into kernels, and gives a buffer only to what passes between kernels.
// Elementwise stages join each other, and the reductions or scans along one set of axes beside
// them. Those after a contraction are its epilogue. Views join whatever reads them.
//
//   before: max, sub, exp, sum, div, mul
//   after:  one kernel that reads x and writes the softmax
//
// LayerNormalization is one kernel too, unless Scale or B varies along only some of the normalised
// axes. Both take more kernels if Split has cut their reduction, which it does to a row of over
// 2^18 terms, and to a wide tensor's column of over 4,096.
absl::Status Fuse(Compilation& compilation);

// Chooses each contraction's multiplier, and lays out its factors as that needs them or runs
// fastest on. Copies and checks of the factors become kernels of their own, ahead of the
// contraction's.
//
//   before: a kernel that multiplies A by the transpose of B, and adds a bias
//   after:  one that copies B into blocks of 16 columns, then that kernel over the copy
absl::Status Pack(Compilation& compilation);

// Orders a map's axes as its result's. Drops axes of size 1, and merges neighbours that every
// operand walks alike, so that inner loops are long.
//
//   before: [2,3,4,5] + [1,1,4,5]
//   after:  [6,20]    + [1,20]
absl::Status Refine(Compilation& compilation);

// For the sim engine: rewrites each kernel in the instructions of the SoC's vector unit, by the
// rules and recipes of sim/engine/rules.h. What no rule covers is left for the scalar pipe.
//
//   before: add of int8                         float16 to float32 twice, add, back to float16
//   after:  casts to int32, add, casts back     add of float16
absl::Status Legalise(Compilation& compilation);

// Picks each kernel's schedule, and cuts it into the tiles of jit/tiling.h.
//
//   before: float32[100000] + float32[100000], with 192 KiB
//   after:  a map of 13 tiles of 8192 columns
absl::Status TileForHost(Compilation& compilation);

// The same for the sim engine, whose launches are lists of instructions for the SoC's cores.
//
//   before: float32[100000] + float32[100000], with 48 cores
//   after:  49 tiles of 2048 columns, each by CopyIn twice, Add and CopyOut
absl::Status TileForCores(Compilation& compilation);

// Lets launches between two contractions take turns over a few rows at a time, where nothing else
// reads what passes between them. That then never exists whole.
//
//   before: all scores, their softmax, its product with the values
//   after:  the same three for 48 queries, then for the next 48
absl::Status Chain(Compilation& compilation);

// Finds what a contraction reads that follows from resident inputs alone, so that it can be kept.
// Weights of under 8 bits are not kept unpacked, since saving memory is what they are for. Where a
// contraction does not keep its right factor, it keeps what that is made from. The first call
// leaves the copy with the resident tensor, so layers that share a weight share its copy.
//
//   before: pack B, multiply
//   after:  pack B unless an earlier call has, multiply
absl::Status Prepare(Compilation& compilation);

// Gives checkpoints to the launches whose tiles can take over a few milliseconds. At a checkpoint a
// tile lets other calls run, or stops. A row's sum, scan or sort has one order, so cutting it into
// more tiles would change its bits.
//
//   before: a sort of 8 Mi keys, in one tile of seconds
//   after:  the same tile, which reaches a checkpoint every few microseconds
absl::Status Preempt(Compilation& compilation);

// Places intermediates in one arena. Those that are never live together share memory.
//
//   before: a, then b from a, then c from b, of 1 MiB each
//   after:  2 MiB, in which c takes the place of a
absl::Status Allocate(Compilation& compilation);

}  // namespace opkiln
