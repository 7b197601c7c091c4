// Each core passes its row of 16 floats to the next one through the workspace, in the way that
// `which` picks. So a right way gives y = roll(x, 1, axis=0).
#include "kernel_operator.h"

using namespace AscendC;

enum Way {
  sync_all,
  soft_sync_all,
  core_flags,
  cross_core_flag,
  scalars,
  cube_to_vectors,
  write_back,
  no_sync,
  one_core_skips,
  scalars_unflushed,
  scalars_cached,
  pointers_unordered,
  prints,
};

constexpr int kRow = 16;

// clang-format off
// A block's cube core copies its row, and its vector cores each copy half of the row before.
__aicore__ void Mixed(GlobalTensor<float> x, GlobalTensor<float> w, GlobalTensor<float> y) {
  const int block = GetBlockIdx() / GetTaskRation(), before = (block + GetBlockNum() - 1) % GetBlockNum();
  if ASCEND_IS_AIC {
    const LocalTensor<float> l1(TPosition::A1, 0, kRow);
    DataCopy(l1, x[block * kRow], kRow);
    PipeBarrier<PIPE_ALL>();
    DataCopy(w[block * kRow], l1, kRow);
    CrossCoreSetFlag<0, PIPE_MTE3>(1);
    CrossCoreWaitFlag(1);
    CrossCoreSetFlag<2, PIPE_MTE3>(2);
  }
  if constexpr (g_coreType == AIV) {
    const LocalTensor<float> half_row(TPosition::VECCALC, 0, 8);
    CrossCoreWaitFlag(2);
    DataCopy(half_row, w[before * kRow + 8 * GetSubBlockIdx()], 8);
    PipeBarrier<PIPE_ALL>();
    DataCopy(y[block * kRow + 8 * GetSubBlockIdx()], half_row, 8);
  }
}

extern "C" __global__ __aicore__ void cores(GM_ADDR xp, GM_ADDR yp, GM_ADDR wp, int32_t which) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  KERNEL_TASK_TYPE(cube_to_vectors, KERNEL_TYPE_MIX_AIC_1_2);
  GlobalTensor<float> x, y, w;
  x.SetGlobalBuffer((__gm__ float*)xp);
  y.SetGlobalBuffer((__gm__ float*)yp);
  w.SetGlobalBuffer((__gm__ float*)wp);
  if (which == cube_to_vectors) return Mixed(x, w, y);
  TPipe pipe;
  TBuf<> buffer;
  pipe.InitBuffer(buffer, 4 * kRow);
  const LocalTensor<float> row = buffer.Get<float>();
  const int core = GetBlockIdx(), before = (core + GetBlockNum() - 1) % GetBlockNum();
  const auto flags = w.ReinterpretCast<int32_t>();
  // One core puts the first row of y back as it finds it, which the others' reads cannot tell.
  if (which == write_back) DataCopy(row, y, kRow), PipeBarrier<PIPE_ALL>();
  if (which == write_back && core == 0) DataCopy(y, row, kRow);
  PipeBarrier<PIPE_ALL>();
  if (which == pointers_unordered) ((float*)yp)[core * kRow] = ((float*)yp)[before * kRow];  // pointers_unordered
  if (which == scalars || which == scalars_unflushed || which == scalars_cached) {
    if (which == scalars_cached) y.SetValue(core * kRow, w.GetValue(before * kRow) * 0), SyncAll();
    for (int i = 0; i < kRow; ++i) w(core * kRow + i) = x(core * kRow + i);  // scalar_store
    if (which != scalars_unflushed) DataCacheCleanAndInvalid<float, CacheLine::SINGLE_CACHE_LINE>(w[core * kRow]);
    SyncAll();
    for (int i = 0; i < kRow; ++i) y(core * kRow + i) = w(before * kRow + i);  // scalars_unflushed scalars_cached
    return;
  }
  DataCopy(row, x[core * kRow], 8);
  if (which == prints) AscendC::printf("core %d has %.1f\n", core, half(2.5f)), DumpTensor(row[6], 7, 3);  // prints
  DataCopy(row[8], x[core * kRow + 8], 8);
  PipeBarrier<PIPE_ALL>();
  DataCopy(w[core * kRow], row, kRow);  // store
  if (which == sync_all || which == write_back || (which == prints && GetBlockNum() < 3) || (which == one_core_skips && core != 1)) SyncAll();  // one_core_skips
  if (which == soft_sync_all) SyncAll(flags, row.ReinterpretCast<int32_t>(), GetBlockNum());
  if (which == core_flags) IBSet(flags, buffer.Get<int32_t>(), core, 0), IBWait(flags, buffer.Get<int32_t>(), before, 0);
  if (which == cross_core_flag) CrossCoreSetFlag<0, PIPE_MTE3>(5), CrossCoreWaitFlag(5);
  PipeBarrier<PIPE_ALL>();
  DataCopy(row, w[before * kRow], kRow);  // load
  PipeBarrier<PIPE_ALL>();
  DataCopy(y[core * kRow], row, kRow);
}
// clang-format on
