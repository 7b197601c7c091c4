// The order among a core's pipes, and their times.
//
// The scalar pipe issues every instruction. Each other pipe starts its own in order, and waits for
// nothing else unless it is given a signal. A signal carries both a vector clock and a cycle, so
// what counts as a race and what a kernel costs come from the same edges.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/sim/clock.h"
#include "kernels/sim/history.h"
#include "kernels/sim/range_set.h"

namespace opkiln::sim {

using PipeCycles = decltype(Profile::busy_cycles);

class Pipes {
 public:
  Pipes(int core, int64_t start_cycle);

  // Stands for the end of all that `from` has been given so far.
  Signal Send(Pipe from);
  // The later instructions of `to` start after the signal. Gives the cycles for which it idles.
  Range Receive(Pipe to, const Signal& signal);

  // Whether `earlier` is sure to have ended when the next instruction of `pipe` starts.
  bool HasEnded(const Access& earlier, Pipe pipe) const;
  Epoch epoch(Pipe pipe) const { return At(pipe).epoch; }

  // Runs an instruction as soon as its pipe is free, and gives its cycles. It also needs the core's
  // share of the bandwidth for `transfer_cycles`.
  Range Run(Pipe pipe, int64_t cycles, int64_t transfer_cycles);

  int64_t end_cycle() const;
  const PipeCycles& busy_cycles() const { return busy_; }

 private:
  struct State {
    Clock known;
    Epoch epoch = 1;
    int64_t free_at = 0;
  };

  State& At(Pipe pipe) { return states_[static_cast<size_t>(pipe)]; }
  const State& At(Pipe pipe) const { return states_[static_cast<size_t>(pipe)]; }
  int64_t StartOf(Pipe pipe) const;
  // Takes the first `cycles` idle ones from `start` on, and gives their end.
  int64_t TakeBandwidth(int64_t start, int64_t cycles);

  const int core_;
  std::array<State, kPipes.size()> states_;
  PipeCycles busy_{};
  // The cycles in which its share of the bandwidth is in use, in either direction.
  RangeSet moving_;
};

// "MTE2_V", as in HardEvent.
std::string EventName(Pipe from, Pipe to);
// "V", as in PIPE_V.
absl::string_view ShortName(Pipe pipe);

}  // namespace opkiln::sim
