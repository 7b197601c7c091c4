// The memory that a server shares with the process of one call. Both are the same binary. It holds
// a Job, then its Texts, then each region, and last what the call prints.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>

#include "absl/strings/string_view.h"
#include "kernels/sim/ascendc/device_memory.h"
#include "kernels/sim/findings.h"
#include "kernels/sim/profile.h"
#include "kernels/sim/trace.h"
#include "kernels/tensor/dtype.h"
#include "service/plugin/spec.h"

namespace opkiln::plugin {

// The only argument of a worker. Its standard input is a socket on which each job's memory comes,
// and its descriptor 3 the library.
inline constexpr const char* kWorkerFlag = "--plugin-worker";

// What a worker answers to a job that has ended by itself. Any other answer is a status of wait(),
// and is the worker's last.
inline constexpr int32_t kJobEnded = -1;

// Text that is cut to fit, and is safe to read whatever a kernel has done to it.
template <size_t kBytes>
struct FixedText {
  void Set(absl::string_view text) { bytes[text.copy(bytes.data(), kBytes - 1)] = '\0'; }
  std::string Get() const { return {bytes.data(), strnlen(bytes.data(), kBytes)}; }

  std::array<char, kBytes> bytes;
};

// A tensor of device memory. It starts on a page.
struct Region {
  FixedText<128> name;
  DType dtype;
  sim::DeviceTensor::Role role;
  bool starts_written;
  int64_t offset;
  int64_t bytes;
};

// The call's process keeps this up to date, so it says something even after a crash.
struct Report {
  enum class State : uint8_t { kSent, kRunning, kFailed, kDone };

  State state;
  // The kernel's latest call.
  FixedText<256> file;
  int32_t line;
  FixedText<64> core;
  FixedText<2048> failure;

  int64_t cycles;
  int32_t cores;
  int64_t buffer_peak_bytes;
  decltype(sim::Profile::busy_cycles) busy_cycles;
  int64_t bytes_read;
  int64_t bytes_written;
  // How much of each of the Texts is in use.
  int64_t finding_count;
  int64_t line_count;
  int64_t trace_bytes;
};

struct Job {
  // For an input that the call omits.
  static constexpr uint32_t kNoRegion = UINT32_MAX;

  Report report;
  FixedText<128> name;
  FixedText<32> soc;
  int32_t blocks;
  uint64_t tiling_key;
  bool trace;
  bool has_auto_sync;
  sim::Finding::Kinds allowed;
  // For host code, the one region is a TilingCall.
  uint32_t region_count;
  std::array<Region, kMostArguments + 2> regions;
  // The region of each input, each output, the workspace and the tiling data.
  uint32_t address_count;
  std::array<uint32_t, kMostArguments + 2> region_of;
  std::array<uint64_t, kMostArguments> scalars;
};

// Only the pages that are used take memory.
struct Texts {
  struct Finding {
    bool is_warning;
    FixedText<1024> text;
  };
  struct Line {
    FixedText<128> file;
    int32_t line;
    int64_t instructions;
    int64_t busy_cycles;
    int64_t waiting_cycles;
  };

  // Warnings take at most half.
  std::array<Finding, 2 * sim::Profile::kMostWarnings> findings;
  std::array<Line, sim::Profile::kMostLines> lines;
  std::array<char, sim::Trace::kMostBytes> trace;
};

struct SharedHead {
  Job job;
  Texts texts;
};

}  // namespace opkiln::plugin
