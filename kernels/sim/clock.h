// Vector clocks over the pipes of all cores.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>

#include "kernels/sim/profile.h"

namespace opkiln::sim {

// A pipe's instructions are numbered in *epochs*, from 1. An epoch ends when the pipe signals
// another, since only then can the rest of the chip learn that its instructions have ended.
using Epoch = uint32_t;

// For each pipe, the latest epoch that is known to have ended. Most kernels never synchronise their
// cores, so what is known of other cores is kept apart and shared among copies.
class Clock {
 public:
  Epoch& operator[](Pipe pipe) { return own_[static_cast<size_t>(pipe)]; }
  Epoch operator[](Pipe pipe) const { return own_[static_cast<size_t>(pipe)]; }
  Epoch OfOtherCore(int core, Pipe pipe) const;

  // Learns all that `other` knows.
  void Join(const Clock& other);

  // The same knowledge as another core holds it, where this clock's own core is `core`.
  Clock SentFrom(int core) const;
  // The inverse, for a clock that comes to `core`.
  Clock ReceivedBy(int core) const;

 private:
  using Epochs = std::array<Epoch, kPipes.size()>;
  using Others = std::map<int, Epochs>;

  Epochs own_{};
  std::shared_ptr<const Others> others_;
};

// What a flag, a queue or a barrier carries from the pipe that sets it to the one that waits.
struct Signal {
  Clock clock;
  int64_t cycle = 0;

  void Join(const Signal& other);
};

}  // namespace opkiln::sim
