// clang-format off
// y = 2x on one core, 32 tiles of 2048 floats. Run with --attr mode=N --stats.
#include "kernel_operator.h"
using namespace AscendC;
#define SYNC(E) do { SetFlag<HardEvent::E>(EVENT_ID0); WaitFlag<HardEvent::E>(EVENT_ID0); } while (0)
extern "C" __global__ __aicore__ void profile(GM_ADDR xp, GM_ADDR yp, int32_t mode) {
  constexpr int T = 2048, N = 32;
  TPipe pipe; TBuf<> s[4], all; GlobalTensor<float> x, y;
  x.SetGlobalBuffer((__gm__ float*)xp); y.SetGlobalBuffer((__gm__ float*)yp);
  for (auto& b : s) pipe.InitBuffer(b, T * 4);
  pipe.InitBuffer(all, 4 * T * 4);
  if (mode == 4) { for (int i = 0; i < T * N; ++i) ((__gm__ float*)yp)[i] = 2 * ((__gm__ float*)xp)[i]; return; }  // scalar loop, raw pointers
  auto buf = [&](int k) { return mode == 1 ? all.Get<float>()[k * T] : s[k].Get<float>(); };  // 0: four TBufs; 1: quarters of one
  for (int e = 0; e < 2; ++e) { SetFlag<HardEvent::V_MTE2>(e); SetFlag<HardEvent::MTE3_V>(e); }
  for (int i = 0; i < N; ++i) {
    const int e = i % 2; auto a = buf(e), b = buf(2 + e);
    WaitFlag<HardEvent::V_MTE2>(e); DataCopy(a, x[i * T], T); SYNC(MTE2_V);
    WaitFlag<HardEvent::MTE3_V>(e); Muls(b, a, 2.f, T); SetFlag<HardEvent::V_MTE2>(e); SYNC(V_MTE3);
    DataCopy(y[i * T], b, T); SetFlag<HardEvent::MTE3_V>(e);
    if (mode == 2) SYNC(MTE3_MTE2);           // serialises every tile
    if (mode == 3) PipeBarrier<PIPE_ALL>();   // so does this
  }
  for (int e = 0; e < 2; ++e) { WaitFlag<HardEvent::V_MTE2>(e); WaitFlag<HardEvent::MTE3_V>(e); }
}
