#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <vector>

#include "kernels/sim/core.h"

namespace opkiln::sim {

// The flags between the pipes of one core. Each pair of pipes has a few, told apart by their ids.
class Flags {
 public:
  struct Event {
    Pipe from;
    Pipe to;

    bool operator==(const Event&) const = default;
  };

  explicit Flags(Core& core) : core_(core) {}

  void Set(Event event, int id);
  void Wait(Event event, int id);

  // The lowest id that is not allocated. With `keeps`, it is allocated then.
  int TakeId(Event event, bool keeps);
  void ReleaseId(Event event, int id);
  void ReleaseAllIds() { allocated_ = {}; }

  // A flag outlasts its kernel, and would answer a wait of the next one too early.
  void ReportLeftSet() const;

 private:
  struct Pending {
    Event event;
    int id = 0;
    Signal signal;
    Site site;
  };

  std::vector<Pending>::iterator Find(Event event, int id);
  std::bitset<8>& AllocatedOf(Event event);

  Core& core_;
  std::vector<Pending> pending_;
  std::array<std::bitset<8>, kPipes.size() * kPipes.size()> allocated_;
};

}  // namespace opkiln::sim
