// y = x + bias, or x without one.
#include "kernel_operator.h"

extern "C" __global__ __aicore__ void offset_custom(GM_ADDR x, GM_ADDR bias, GM_ADDR y,
                                                    GM_ADDR workspace, GM_ADDR tiling) {
  GET_TILING_DATA(t, tiling);
  for (uint32_t i = 0; i < t.sizes.count; ++i)
    ((__gm__ int32_t*)y)[i] = ((__gm__ int32_t*)x)[i] + (t.hasBias ? *(__gm__ int32_t*)bias : 0);
}
