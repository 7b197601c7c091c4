// y = x + step
#include "kernel_operator.h"
#include "shift_tiling.h"

extern "C" __global__ __aicore__ void shift_custom(GM_ADDR x, GM_ADDR y, GM_ADDR workspace,
                                                   GM_ADDR tiling) {
  REGISTER_TILING_DEFAULT(ShiftTiling);
  GET_TILING_DATA(t, tiling);
  for (int i = 0; i < t.count; ++i) ((__gm__ int32_t*)y)[i] = ((__gm__ int32_t*)x)[i] + t.step;
}
