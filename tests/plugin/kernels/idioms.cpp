// The ways of real kernels that the examples do without. Each core folds its row of x into `total`,
// which starts as `start`, and writes a line of `facts`.
#include "kernel_operator.h"

// 注释: comments need not be English.
struct OwnTiling {
  uint8_t rank;
  int64_t dims[2];
  uint16_t columns;
};

extern "C" int aclrtSynchronizeStream(void* stream);

namespace {

class Accumulate {
 public:
  __aicore__ inline Accumulate() {}
  __aicore__ inline void Run(__gm__ float* x, __gm__ void* total, GM_ADDR workspace,
                             uint32_t columns) {
    AscendC::GlobalTensor<float> from, staged, to;
    from.SetGlobalBuffer(x + AscendC::GetBlockIdx() * columns);
    staged.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(workspace) +
                           AscendC::GetBlockIdx() * columns);
    to.SetGlobalBuffer((__gm__ float*)total);
    GetTPipePtr()->InitBuffer(queue_, 2, 128 * 1024 / 2);
    Move(staged, from, columns);
    AscendC::PipeBarrier<PIPE_ALL>();
    AscendC::SetAtomicAdd<float>();
    if (TILING_KEY_IS(7)) AscendC::SetAtomicMax<float>();
    if (TILING_KEY_IS(8)) AscendC::SetAtomicMin<float>();
    Move(to, staged, columns);
    AscendC::SetAtomicNone();
  }

 private:
  __aicore__ inline void Move(AscendC::GlobalTensor<float> to, AscendC::GlobalTensor<float> from,
                              uint32_t count) {
    auto tile = queue_.AllocTensor<float>();
    AscendC::DataCopy<float>(tile, from, count);
    queue_.EnQue<float>(tile);
    ASSERT(queue_.HasTensorInQue() && !queue_.VacantInQue() && queue_.HasIdleBuffer());
    const auto event =
        static_cast<event_t>(GetTPipePtr()->FetchEventID(AscendC::HardEvent::MTE2_MTE3));
    AscendC::SetFlag<AscendC::HardEvent::MTE2_MTE3>(event);
    AscendC::WaitFlag<AscendC::HardEvent::MTE2_MTE3>(event);
    tile = queue_.DeQue<float>();
    DataCopy(to, tile, count);
    pipe_barrier(PIPE_V);
    queue_.FreeTensor(tile);
  }

  AscendC::TQueBind<AscendC::QuePosition::VECIN, AscendC::QuePosition::VECOUT, 1> queue_;
};

}  // namespace

extern "C" __global__ __aicore__ void idioms(__gm__ float* x, GM_ADDR start, const half gain,
                                             __gm__ void* total, __gm__ float* facts,
                                             bfloat16_t bias, GM_ADDR workspace, GM_ADDR tiling) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  REGISTER_TILING_DEFAULT(OwnTiling);
  GET_TILING_DATA(data, tiling);
  if ASCEND_IS_AIC {
    return;
  }
  AscendC::TPipe pipe;
  Accumulate().Run(x, total, AscendC::GetUserWorkspace(workspace), data.columns);
  // Without this, the next buffer would not fit.
  pipe.Reset();
  AscendC::TBuf<AscendC::TPosition::VECCALC> buffer;
  pipe.InitBuffer(buffer, 128 * 1024);
  const auto slot = buffer.GetWithOffset<float>(8, 64);
  slot.SetValue(0, (float)gain + AscendC::ToFloat(bias));

  // Each core has a cache line of its own.
  facts += 16 * AscendC::GetBlockIdx();
  facts[0] = buffer.Get<float>(32)[16].GetValue(0);
  facts[1] = data.rank;
  facts[2] = data.dims[0] * 100 + data.dims[1];
  facts[3] = TILING_KEY_IS(7) ? 1 : 0;
  facts[4] = AscendC::GetBlockNum();
  facts[5] = AscendC::ToBfloat16(1.01171875f);
  if (AscendC::GetBlockIdx() == 0) AscendC::printf("columns <<<%d>>>\n", data.columns);
}

// clang-format off
void idioms_do(uint32_t blocks, void* stream, float* x, uint8_t* other) {
  idioms<<<blocks > 8 ? 8 : blocks,
           nullptr, stream>>>(x, other, 1, other, x, 0.0f, other, other);
  aclrtSynchronizeStream(stream);
}
// clang-format on
