// scaled = alpha * x and shifted = x + beta, on one core. The tests of graphs use it as a node.
#include "kernel_operator.h"

using namespace AscendC;

// A second build with another value gives other results under the same name.
#ifndef GAIN
#define GAIN 1
#endif

constexpr uint32_t kTileLength = 64;
enum Fault : int32_t { kNone, kEndless, kOverrun };

extern "C" __global__ __aicore__ void scale_shift(GM_ADDR x, GM_ADDR scaled, GM_ADDR shifted,
                                                  GM_ADDR workspace, uint64_t length, float alpha,
                                                  float beta, int32_t fault) {
  for (volatile int32_t spins = fault; spins == kEndless;) {
  }
  GlobalTensor<float> x_global, scaled_global, shifted_global;
  x_global.SetGlobalBuffer((__gm__ float*)x, length);
  scaled_global.SetGlobalBuffer((__gm__ float*)scaled, length);
  shifted_global.SetGlobalBuffer((__gm__ float*)shifted, length);
  TPipe pipe;
  TQue<TPosition::VECIN, 1> x_queue;
  TQue<TPosition::VECOUT, 1> scaled_queue, shifted_queue;
  pipe.InitBuffer(x_queue, 1, kTileLength * sizeof(float));
  pipe.InitBuffer(scaled_queue, 1, kTileLength * sizeof(float));
  pipe.InitBuffer(shifted_queue, 1, kTileLength * sizeof(float));

  for (uint64_t offset = 0; offset < length; offset += kTileLength) {
    const bool is_whole = length - offset >= kTileLength || fault == kOverrun;
    const uint32_t count = is_whole ? kTileLength : length - offset;
    const DataCopyExtParams burst{1, static_cast<uint32_t>(count * sizeof(float)), 0, 0, 0};
    LocalTensor<float> in = x_queue.AllocTensor<float>();
    DataCopyPad(in, x_global[offset], burst, DataCopyPadExtParams<float>());
    x_queue.EnQue(in);

    in = x_queue.DeQue<float>();
    LocalTensor<float> product = scaled_queue.AllocTensor<float>();
    LocalTensor<float> sum = shifted_queue.AllocTensor<float>();
    Muls(product, in, GAIN * alpha, count);
    Adds(sum, in, beta, count);
    scaled_queue.EnQue(product);
    shifted_queue.EnQue(sum);
    x_queue.FreeTensor(in);

    product = scaled_queue.DeQue<float>();
    sum = shifted_queue.DeQue<float>();
    DataCopyPad(scaled_global[offset], product, burst);
    DataCopyPad(shifted_global[offset], sum, burst);
    scaled_queue.FreeTensor(product);
    shifted_queue.FreeTensor(sum);
  }
}
