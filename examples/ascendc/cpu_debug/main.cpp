// Runs the bfloat16 Add in a program of its own, for a debugger. Its argument is the length.
#include <cstdlib>

#include "tikicpulib.h"

extern "C" __global__ __aicore__ void add_custom(GM_ADDR x, GM_ADDR y, GM_ADDR z, uint32_t length);

int main(int argc, char** argv) {
  const uint32_t length = argc > 1 ? std::atoi(argv[1]) : 16;
  auto* x = (uint8_t*)AscendC::GmAlloc(length * sizeof(bfloat16_t));
  auto* z = (uint8_t*)AscendC::GmAlloc(length * sizeof(bfloat16_t));
  for (uint32_t i = 0; i < length; ++i) ((bfloat16_t*)x)[i] = float(i);

  AscendC::SetKernelMode(KernelMode::AIV_MODE);
  ICPU_RUN_KF(add_custom, 1, x, x, z, length);

  for (uint32_t i = 0; i < length; ++i) printf("%g\n", float(((bfloat16_t*)z)[i]));
  AscendC::GmFree(x);
  AscendC::GmFree(z);
}
