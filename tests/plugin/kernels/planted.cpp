// clang-format off
// Model-written mistakes that a board does not diagnose; mode 0 is right. Choose one with --attr mode=N [--attr blocks=B].
// x and y are float32[20480]; y starts as zeros.
#include "kernel_operator.h"
using namespace AscendC;
#define SYNC(E) do { SetFlag<HardEvent::E>(EVENT_ID0); WaitFlag<HardEvent::E>(EVENT_ID0); } while (0)
extern "C" __global__ __aicore__ void planted(GM_ADDR xp, GM_ADDR yp, GM_ADDR ws, int32_t mode) {
  TPipe pipe; TBuf<> ba, bb; TQue<TPosition::VECIN, 2> in; TQue<TPosition::VECOUT, 2> out;
  GlobalTensor<float> x, y, w;
  x.SetGlobalBuffer((__gm__ float*)xp); y.SetGlobalBuffer((__gm__ float*)yp); w.SetGlobalBuffer((__gm__ float*)ws);
  pipe.InitBuffer(ba, 20480 * 4); pipe.InitBuffer(bb, 20480 * 4); pipe.InitBuffer(in, 2, 1024); pipe.InitBuffer(out, 2, 1024);
  LocalTensor<float> a = ba.Get<float>(), b = bb.Get<float>();
  const int core = GetBlockIdx();
  auto load = [&](int n) { DataCopy(a, x, n); SYNC(MTE2_V); };
  auto store = [&](int n) { SYNC(V_MTE3); DataCopy(y, b, n); };
  switch (mode) {
    case 0: load(256); Adds(b, a, 1.f, 256); store(256); break;  // control: correct
    case 1: DataCopy(a, x, 256); Adds(b, a, 1.f, 256); store(256); break;  // no MTE2_V
    case 2: load(256); Adds(b, a, 1.f, 256); DataCopy(y, b, 256); break;  // no V_MTE3
    case 3: load(256); Adds(b, a, 1.f, 256); PipeBarrier<PIPE_V>(); y.SetValue(0, b.GetValue(0)); break;  // PIPE_V where V_S is needed
    case 4: load(256); Adds(a, a, 1.f, 256); Muls(b, a, 2.f, 256); store(256); break;  // no PipeBarrier<PIPE_V>
    case 5: for (int i = 0; i < 4; ++i) { DataCopy(a, x[i * 256], 256); SYNC(MTE2_MTE3); DataCopy(y[i * 256], a, 256); } break;  // no MTE3_MTE2 before reuse
    case 6: WaitFlag<HardEvent::MTE2_V>(EVENT_ID3); break;  // wait with no set: a hang
    case 7: SetFlag<HardEvent::MTE2_V>(EVENT_ID0); SetFlag<HardEvent::MTE2_V>(EVENT_ID0); break;  // set twice, never waited
    case 8: SetFlag<HardEvent::MTE2_V>(99); WaitFlag<HardEvent::MTE2_V>(99); break;  // event id out of range
    case 9: { auto t = in.AllocTensor<float>(); auto u = out.AllocTensor<float>(); DataCopy(t, x, 256); Adds(u, t, 1.f, 256); DataCopy(y, u, 256); in.FreeTensor(t); out.FreeTensor(u); break; }  // no EnQue/DeQue
    case 10: { auto t = in.AllocTensor<float>(); DataCopy(t, x, 256); in.EnQue(t); t = in.DeQue<float>(); DataCopy(y, t, 256); in.FreeTensor(t); break; }  // copy out of a VECIN queue
    case 11: y.SetValue(core, 1.f); break;  // blocks=8: scalar stores of 8 cores in one 64-byte line
    case 12: load(8); if (core == 0) { DataCopy(b, y[8], 8); SYNC(MTE2_MTE3); DataCopy(y, b, 8); } else { SYNC(MTE2_MTE3); DataCopy(y[8], a, 8); } break;  // blocks=2: core 0 reads what core 1 writes
    case 15: ((__gm__ float*)yp)[0] = core + 1; break;  // blocks=4: one word, raw pointer
    case 24: { load(64); auto m = b[1024].ReinterpretCast<uint8_t>(); CompareScalar(m, a, 3.f, CMPMODE::LT, 24); PipeBarrier<PIPE_V>(); Select(b, m, a, 0.f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 24); store(24); break; }  // compare count not 256 bytes
    case 26: DataCopyPad(a, x, DataCopyExtParams{1, 16, 0, 0, 0}, DataCopyPadExtParams<float>{true, 0, 60, 0.f}); break;  // 240 bytes of padding
    case 27: load(1024); Adds(a[8], a, 1.f, 512); PipeBarrier<PIPE_V>(); Adds(b, a, 0.f, 1024); store(1024); break;  // operands partly overlap
    case 29: DataCopyPad(a, x, DataCopyExtParams{1, 20, 0, 0, 0}, DataCopyPadExtParams<float>{}); break;  // --soc Ascend910 or 310P
    case 30: DataCopy(a, x, 256); SYNC(MTE2_MTE3); DataCopy(x[256], a, 256); break;  // writes an input
    case 31: SetAtomicAdd<float>(); DataCopy(a, x, 8); SYNC(MTE2_MTE3); DataCopy(y, a, 8); break;  // no SetAtomicNone
    case 34: DataCopy(a, x, 256); SYNC(MTE2_MTE3); DataCopy(w, a, 256); DataCopy(b, w, 256); SYNC(MTE2_MTE3); DataCopy(y, b, 256); break;  // reads workspace back with no MTE3_MTE2
    case 38: { load(256); SetAtomicAdd<half>(); SYNC(MTE2_MTE3); DataCopy(y, a, 256); SetAtomicNone(); break; }  // atomic type differs from the tensor's
    case 40: { GlobalTensor<uint8_t> g; g.SetGlobalBuffer(xp); pipe.Reset(); TBuf<> big; pipe.InitBuffer(big, 5000 * 32); DataCopyPad(big.Get<uint8_t>(), g, DataCopyExtParams{5000, 4, 0, 0, 0}, DataCopyPadExtParams<uint8_t>{}); break; }  // 5000 bursts
    case 45: { int64_t small[4]; for (volatile int i = 0; i < 6; i = i + 1) small[i] = i; y.SetValue(0, small[1]); break; }  // stack overrun
  }
}
