// Runs a kernel from a plain main(), on opkiln's simulated cores and with all of their checks. Link
// the CMake target opkiln::ascendc, which defines ASCENDC_CPU_DEBUG and __CCE_KT_TEST__.
//
//   cmake -S examples/ascendc/cpu_debug -B debug && cmake --build debug
//   gdb -ex 'break KernelAdd::Compute' -ex run debug/add_cpu
//
// Findings go to standard error, and a launch with a mistake exits with 1. A buffer that the kernel
// writes counts as an output, unless its argument's name contains "workspace".
//
// The environment variable OPKILN_SOC names the SoC, which is Ascend910B by default. OPKILN_ALLOW
// lists the kinds of finding to allow, with commas. Defining the macro OPKILN_NO_AUTO_SYNC has the
// effect of `opkiln plugin build --no-auto-sync`.
#pragma once

#include <tuple>

#include "kernel_operator.h"
#include "opkiln_ascendc/cpu_debug_abi.h"

enum class KernelMode { MIX_MODE, AIC_MODE, AIV_MODE, MIX_AIC_1_1 };

namespace opkiln_ascendc {

inline Task task_of_next_launch = Task::kUnstated;
inline uint64_t key_of_next_launch = 0;

template <typename T>
const void* AddressIn(const T& argument) {
  if constexpr (std::is_pointer_v<T>) return argument;
  return nullptr;
}

template <typename... Parameters>
void RunKernel(Site site, const char* name, const char* argument_names, int64_t blocks,
               void (*entry)(Parameters...), Scalar<Parameters>... arguments) {
  const auto call = [&] { entry(arguments...); };
  const auto run = [](Host* running, const void* closure) {
    host = running;
    (*static_cast<decltype(call)*>(closure))();
  };
  Traits stated = traits;
  if (task_of_next_launch != Task::kUnstated) stated.task = task_of_next_launch;
  const void* const addresses[] = {AddressIn(arguments)..., nullptr};
#ifdef OPKILN_NO_AUTO_SYNC
  constexpr bool kHasAutoSync = false;
#else
  constexpr bool kHasAutoSync = true;
#endif
  RunOnCpu({{site, &stated, run},
            &call,
            name,
            argument_names,
            addresses,
            sizeof...(arguments),
            blocks,
            key_of_next_launch,
            kHasAutoSync});
  host = nullptr;
}

}  // namespace opkiln_ascendc

#define ICPU_RUN_KF(kernel, blocks, ...)                                         \
  opkiln_ascendc::RunKernel({__FILE__, __LINE__}, #kernel, #__VA_ARGS__, blocks, \
                            kernel __VA_OPT__(, ) __VA_ARGS__)
#define ICPU_SET_TILING_KEY(key) static_cast<void>(opkiln_ascendc::key_of_next_launch = (key))

namespace AscendC {

using ::KernelMode;

inline void* GmAlloc(size_t bytes) { return opkiln_ascendc::AllocateOnCpu(bytes); }
inline void GmFree(void* address) { opkiln_ascendc::FreeOnCpu(address); }

inline void SetKernelMode(KernelMode mode) {
  using opkiln_ascendc::Task;
  constexpr Task kTasks[] = {Task::kCubeAndTwoVectors, Task::kCube, Task::kVector,
                             Task::kCubeAndVector};
  opkiln_ascendc::task_of_next_launch = kTasks[static_cast<int>(mode)];
}

}  // namespace AscendC
