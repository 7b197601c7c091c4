#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace opkiln::sim {

// The units of a core that work side by side.
enum class Pipe : uint8_t {
  kMte2,  // Copies in from device memory.
  kVector,
  kCube,
  kMte3,  // Copies out of the unified buffer.
  kScalar,
  kMte1,  // Copies from L1 to L0A and L0B.
  kFix,   // Copies out of L0C.
};

inline constexpr std::array kPipes = {Pipe::kMte2,   Pipe::kVector, Pipe::kCube, Pipe::kMte3,
                                      Pipe::kScalar, Pipe::kMte1,   Pipe::kFix};

constexpr std::string_view Name(Pipe pipe) {
  constexpr std::array<std::string_view, kPipes.size()> kNames = {
      "MTE2", "VECTOR", "CUBE", "MTE3", "SCALAR", "MTE1", "FIX"};
  return kNames[static_cast<size_t>(pipe)];
}

// Where a simulated call's time and unified buffer went. Cycles are a model's estimates.
struct Profile {
  // A line of a hand-written kernel, on the core where it took longest.
  struct Line {
    std::string file;
    int line = 0;
    int64_t instructions = 0;
    int64_t busy_cycles = 0;
    int64_t waiting_cycles = 0;
  };

  // These keep a call's stats within one message.
  static constexpr size_t kMostLines = 1000;
  static constexpr size_t kMostWarnings = 100;
  static constexpr size_t kMostPrintedBytes = 256 << 10;

  int64_t cycles = 0;  // The sum over launches of the slowest core's.
  int cores = 0;       // The most that one launch used.
  int64_t buffer_peak_bytes = 0;
  int64_t buffer_capacity_bytes = 0;
  // In the order of kPipes, on the slowest core of each launch: none exceeds `cycles`.
  std::array<int64_t, kPipes.size()> busy_cycles{};
  Pipe limiting_pipe = Pipe::kScalar;  // The busiest.
  // What all cores together move from and to device memory.
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
  // In the order of the source.
  std::vector<Line> lines;
  // What the vector unit could not do, each once: "Add on int64".
  std::vector<std::string> scalar_fallbacks;
  // The harmless findings, each once.
  std::vector<std::string> warnings;
  std::string printed;
  std::string trace;  // In Chrome's trace format. Empty unless asked for.

  // Counts the work of another run after this one's. The trace stays as it is.
  void Add(const Profile& next);

  int64_t busy(Pipe pipe) const { return busy_cycles[static_cast<size_t>(pipe)]; }
};

}  // namespace opkiln::sim
