// z = x + y at any size. Each core takes a run of tiles, and copies one in while it adds another.
// The last tile may be ragged, so the copies are DataCopyPad's, which are exact to the byte.
// Where a SoC lacks that call, the scalar pipe moves what is left after the whole blocks.
#include "kernel_operator.h"

using namespace AscendC;

// Build with -D BUFFER_NUM=1 to see what double buffering saves.
#ifndef BUFFER_NUM
#define BUFFER_NUM 2
#endif

template <typename T>
class KernelAddTiled {
 public:
  __aicore__ inline void Init(GM_ADDR x, GM_ADDR y, GM_ADDR z, const AddTiling& tiling,
                              TPipe* pipe) {
    const uint64_t first = GetBlockIdx() * tiling.core_length;
    const uint64_t rest = tiling.total_length - first;
    length_ = rest < tiling.core_length ? rest : tiling.core_length;
    tile_length_ = tiling.tile_length;
    has_copy_pad_ = tiling.has_copy_pad;
    x_global_.SetGlobalBuffer((__gm__ T*)x + first, length_);
    y_global_.SetGlobalBuffer((__gm__ T*)y + first, length_);
    z_global_.SetGlobalBuffer((__gm__ T*)z + first, length_);
    pipe->InitBuffer(x_queue_, BUFFER_NUM, tile_length_ * sizeof(T));
    pipe->InitBuffer(y_queue_, BUFFER_NUM, tile_length_ * sizeof(T));
    pipe->InitBuffer(z_queue_, BUFFER_NUM, tile_length_ * sizeof(T));
  }

  __aicore__ inline void Process() {
    for (uint64_t offset = 0; offset < length_; offset += tile_length_) {
      const uint32_t count = length_ - offset < tile_length_ ? length_ - offset : tile_length_;
      CopyIn(offset, count);
      Compute(count);
      CopyOut(offset, count);
    }
  }

 private:
  __aicore__ inline DataCopyExtParams OneBurst(uint32_t count) {
    return {1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
  }

  template <typename To, typename From>
  __aicore__ inline void CopyWithoutPad(const To& to, const From& from, uint32_t count) {
    const uint32_t whole = count - count % (32 / sizeof(T));
    DataCopy(to, from, whole);
    for (uint32_t i = whole; i < count; ++i) to.SetValue(i, from.GetValue(i));
  }

  __aicore__ inline void CopyIn(uint64_t offset, uint32_t count) {
    LocalTensor<T> x = x_queue_.AllocTensor<T>();
    LocalTensor<T> y = y_queue_.AllocTensor<T>();
    if (has_copy_pad_) {
      DataCopyPad(x, x_global_[offset], OneBurst(count), DataCopyPadExtParams<T>());
      DataCopyPad(y, y_global_[offset], OneBurst(count), DataCopyPadExtParams<T>());
    } else {
      CopyWithoutPad(x, x_global_[offset], count);
      CopyWithoutPad(y, y_global_[offset], count);
    }
    x_queue_.EnQue(x);
    y_queue_.EnQue(y);
  }

  __aicore__ inline void Compute(uint32_t count) {
    LocalTensor<T> x = x_queue_.DeQue<T>();
    LocalTensor<T> y = y_queue_.DeQue<T>();
    LocalTensor<T> z = z_queue_.AllocTensor<T>();
    Add(z, x, y, count);
    z_queue_.EnQue(z);
    x_queue_.FreeTensor(x);
    y_queue_.FreeTensor(y);
  }

  __aicore__ inline void CopyOut(uint64_t offset, uint32_t count) {
    LocalTensor<T> z = z_queue_.DeQue<T>();
    if (has_copy_pad_) {
      DataCopyPad(z_global_[offset], z, OneBurst(count));
    } else {
      CopyWithoutPad(z_global_[offset], z, count);
    }
    z_queue_.FreeTensor(z);
  }

  TQue<TPosition::VECIN, BUFFER_NUM> x_queue_, y_queue_;
  TQue<TPosition::VECOUT, BUFFER_NUM> z_queue_;
  GlobalTensor<T> x_global_, y_global_, z_global_;
  uint64_t length_;
  uint32_t tile_length_;
  bool has_copy_pad_;
};

extern "C" __global__ __aicore__ void add_tiled(GM_ADDR x, GM_ADDR y, GM_ADDR z, GM_ADDR workspace,
                                                GM_ADDR tiling) {
  GET_TILING_DATA(tiling_data, tiling);
  TPipe pipe;
  KernelAddTiled<DTYPE_X> kernel;
  kernel.Init(x, y, z, tiling_data, &pipe);
  kernel.Process();
}
