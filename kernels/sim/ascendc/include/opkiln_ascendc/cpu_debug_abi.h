// What tikicpulib.h calls in the library behind the CMake target opkiln::ascendc.
#pragma once

#include "abi.h"

namespace opkiln_ascendc {

struct CpuLaunch {
  Kernel kernel;
  const void* arguments;
  const char* name;
  // As the source has them, with commas between.
  const char* argument_names;
  // For each argument: where it points, or null.
  const void* const* addresses;
  size_t argument_count;
  int64_t blocks;
  uint64_t tiling_key;
  bool has_auto_sync;
};

// Each ends the process with status 1 on a mistake, and says why on standard error.
void* AllocateOnCpu(size_t bytes);
void FreeOnCpu(void* address);
void RunOnCpu(const CpuLaunch& launch);

}  // namespace opkiln_ascendc
