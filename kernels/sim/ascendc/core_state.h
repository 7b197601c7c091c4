#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>

#include "kernels/sim/ascendc/effects.h"

namespace opkiln::sim {

// What SetVectorMask has left, or the last call that set the mask itself.
struct VectorMask {
  // Whether `count` is a number of elements, from which a call works out its repeats.
  bool counts = false;
  int64_t count = 0;
  // In place of `count`, unless it counts.
  std::optional<std::array<uint64_t, 2>> bits = {{~uint64_t{0}, ~uint64_t{0}}};
};

// What the calls of one core of a hand-written kernel work on.
struct CoreState {
  Effects Begin(const char* call, Pipe pipe) const { return {core, device, call, pipe}; }

  Core& core;
  DeviceMemory& device;
  std::optional<AtomicMode> atomic;
  VectorMask mask;
  // The latest tile of each Matmul object.
  std::map<const void*, Data> sums;
};

}  // namespace opkiln::sim
