// How long each kind of instruction keeps its pipe busy, in cycles. The constants are round
// guesses, and docs/ascend-reference.md lists what is not modelled.
//
// An instruction starts when its pipe is free, and when all that is ordered before it and every
// earlier scalar instruction have ended. The cores of a launch run side by side, with equal shares
// of the SoC's bandwidth. Copies in and out draw on the same share, and what a core leaves idle is
// lost. Blocks beyond the SoC's cores wait their turn.
//
// A call's cycles are those of each launch's slowest core, added up. The limiting pipe is the
// busiest on those cores.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/soc/soc.h"
#include "kernels/tensor/shape.h"

namespace opkiln::sim {

inline constexpr int64_t kMostRepeats = 255;

class CostModel {
 public:
  // `cores` share the SoC's bandwidth equally.
  CostModel(const Soc& soc, int cores)
      : shared_bytes_per_cycle_(static_cast<double>(soc.bytes_per_second) /
                                (soc.megahertz * 1e6 * cores)) {}

  // Between device memory and the unified buffer, in `bursts` contiguous pieces.
  int64_t Copy(int64_t bytes, int64_t bursts = 1) const {
    return kCopyLatency + kBurstCycles * bursts +
           std::max(CeilDiv(bytes, kPipeBytesPerCycle), Transfer(bytes));
  }

  // `bytes` is the size of its widest operand.
  static int64_t Vector(int64_t bytes, int64_t cycles_per_repeat = 1) {
    const int64_t repeats = CeilDiv(bytes, kRepeatBytes);
    return kVectorLatency * CeilDiv(repeats, kMostRepeats) + repeats * cycles_per_repeat;
  }

  // Between the cube unit's own buffers.
  static int64_t Load(int64_t bytes) { return kCubeLatency + CeilDiv(bytes, kRepeatBytes); }

  // `fractals` counts the pairs that it multiplies.
  static int64_t Cube(int64_t fractals) { return kCubeLatency + fractals; }

  static int64_t Scalar(int64_t operations) { return kScalarCycles * operations; }

  // The least time in which one core's share of the bandwidth moves `bytes`.
  int64_t Transfer(int64_t bytes) const {
    return static_cast<int64_t>(std::ceil(static_cast<double>(bytes) / shared_bytes_per_cycle_));
  }

  // Values of `cycles_per_repeat`. The library's calls take 4 to 16, and other vector instructions
  // take 1. A gather moves 8 elements a cycle.
  static constexpr int64_t kSlowRepeat = 4;    // Division, roots, exp and log.
  static constexpr int64_t kReduceRepeat = 2;  // Across the lanes.

 private:
  static constexpr int64_t kCopyLatency = 100;
  static constexpr int64_t kBurstCycles = 2;
  static constexpr int64_t kPipeBytesPerCycle = 64;
  static constexpr int64_t kVectorLatency = 16;
  static constexpr int64_t kCubeLatency = 16;
  static constexpr int64_t kScalarCycles = 4;

  double shared_bytes_per_cycle_;
};

}  // namespace opkiln::sim
