// Runs a hand-written kernel on a simulated chip.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/sim/ascendc/device_memory.h"
#include "kernels/sim/ascendc/operands.h"
#include "kernels/sim/profile.h"
#include "kernels/soc/soc.h"

namespace opkiln::sim {

inline constexpr int64_t kMostBlocks = 65535;

struct KernelLaunch {
  abi::Kernel kernel{};
  // For the kernel's `run`.
  const void* arguments = nullptr;
  std::string name;
  const Soc* soc = nullptr;
  int blocks = 1;
  uint64_t tiling_key = 0;
  // The tensors lie among `addresses`, far enough apart to tell which one a stray address means.
  std::vector<DeviceTensor> memory;
  Range addresses;
  std::byte* workspace = nullptr;
  bool trace = false;
  bool has_auto_sync = true;
  Finding::Kinds allowed;

  // Hears of each finding as it is made.
  Findings::Sink on_finding;
  // Hears of each call that the kernel makes, and of each change of core, as " (core 3 of 8)".
  std::function<void(Site)> on_call = [](Site) {};
  std::function<void(const std::string&)> on_core = [](const std::string&) {};
  // Is told of a crash, in the signal's handler.
  std::function<void(const std::string&)> on_crash;
};

// Fails only on a mistake past which the kernel cannot go on. The kernel is native code that prints
// to standard output, so a server runs this in a process of its own. One runs at a time.
absl::StatusOr<Profile> RunKernel(const KernelLaunch& launch);

}  // namespace opkiln::sim
