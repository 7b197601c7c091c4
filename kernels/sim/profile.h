#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace opkiln::sim {

// The units of a core that work side by side.
enum class Pipe : uint8_t {
  kMte2,  // Copies in.
  kVector,
  kCube,
  kMte3,  // Copies out.
  kScalar,
};

inline constexpr std::array kPipes = {Pipe::kMte2, Pipe::kVector, Pipe::kCube, Pipe::kMte3,
                                      Pipe::kScalar};

constexpr std::string_view Name(Pipe pipe) {
  constexpr std::array<std::string_view, kPipes.size()> kNames = {"MTE2", "VECTOR", "CUBE", "MTE3",
                                                                  "SCALAR"};
  return kNames[static_cast<size_t>(pipe)];
}

// Where a simulated call's time and unified buffer went. Cycles are a model's estimates.
struct Profile {
  int64_t cycles = 0;  // The sum over launches of the slowest core's.
  int cores = 0;       // The most that one launch used.
  int64_t buffer_peak_bytes = 0;
  int64_t buffer_capacity_bytes = 0;
  // In the order of kPipes, on the slowest core of each launch: none exceeds `cycles`.
  std::array<int64_t, kPipes.size()> busy_cycles{};
  Pipe limiting_pipe = Pipe::kScalar;  // The busiest.
  // What the vector unit could not do, each once: "Add on int64".
  std::vector<std::string> scalar_fallbacks;
  std::string trace;  // In Chrome's trace format. Empty unless asked for.

  // Counts the work of another run after this one's. The trace stays as it is.
  void Add(const Profile& next) {
    cycles += next.cycles;
    cores = std::max(cores, next.cores);
    buffer_peak_bytes = std::max(buffer_peak_bytes, next.buffer_peak_bytes);
    buffer_capacity_bytes = next.buffer_capacity_bytes;
    for (size_t i = 0; i < kPipes.size(); ++i) busy_cycles[i] += next.busy_cycles[i];
    if (cycles > 0) limiting_pipe = std::ranges::max(kPipes, {}, [&](Pipe p) { return busy(p); });
    for (const std::string& work : next.scalar_fallbacks) {
      if (std::ranges::count(scalar_fallbacks, work) == 0) scalar_fallbacks.push_back(work);
    }
  }

  int64_t busy(Pipe pipe) const { return busy_cycles[static_cast<size_t>(pipe)]; }
};

}  // namespace opkiln::sim
