// Gives back what its host code has told it.
#include "kernel_operator.h"

using namespace AscendC;

extern "C" __global__ __aicore__ void echo_custom(GM_ADDR x, GM_ADDR y, GM_ADDR workspace,
                                                  GM_ADDR tiling) {
  GET_TILING_DATA(t, tiling);
  if (GetBlockIdx() > 0) return;
  GlobalTensor<double> result, room;
  result.SetGlobalBuffer((__gm__ double*)y);
  room.SetGlobalBuffer((__gm__ double*)GetUserWorkspace(workspace));
  int next = 0;
  const auto give = [&](auto... values) { (result.SetValue(next++, values), ...); };
  give(t.flag, t.number, t.scale);
  for (const int32_t size : t.sizes) give(size);
  for (const float weight : t.weights) give(weight);
  give(t.elements, t.elementBytes, sizeof(DTYPE_X));
  give(t.soc.version);
  for (const uint16_t cores : t.soc.cores) give(cores);
  for (const uint64_t bytes : t.soc.bytes) give(bytes);
  give(GetBlockNum(), TILING_KEY_IS(1), TILING_KEY_IS(10000000000000000001UL));
  room.SetValue(7, 0);
}
