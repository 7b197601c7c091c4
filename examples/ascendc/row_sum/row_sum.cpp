// Sums float32 rows of any length. Each core takes a run of rows, and a long row takes several
// tiles. The sums gather in the unified buffer, and leave a batch at a time.
#include "kernel_operator.h"

using namespace AscendC;

constexpr uint32_t kTileLength = 8192;
constexpr uint32_t kBatchRows = 256;
constexpr uint32_t kLanes = 256 / sizeof(float);

__aicore__ inline uint64_t Least(uint64_t a, uint64_t b) { return a < b ? a : b; }

// For a SoC that lacks DataCopyPad. The scalar pipe moves what is left after the whole blocks.
template <typename To, typename From>
__aicore__ inline void CopyWithoutPad(const To& to, const From& from, uint32_t count) {
  const uint32_t whole = count - count % (32 / sizeof(float));
  DataCopy(to, from, whole);
  for (uint32_t i = whole; i < count; ++i) to.SetValue(i, from.GetValue(i));
}

class KernelRowSum {
 public:
  __aicore__ inline void Init(GM_ADDR x, GM_ADDR y, uint64_t rows, uint64_t core_rows,
                              uint64_t columns, uint32_t has_copy_pad) {
    const uint64_t first = GetBlockIdx() * core_rows;
    rows_ = Least(core_rows, rows - first);
    columns_ = columns;
    has_copy_pad_ = has_copy_pad;
    x_global_.SetGlobalBuffer((__gm__ float*)x + first * columns, rows_ * columns);
    y_global_.SetGlobalBuffer((__gm__ float*)y + first, rows_);
    pipe_.InitBuffer(x_queue_, 2, kTileLength * sizeof(float));
    pipe_.InitBuffer(y_queue_, 2, kBatchRows * sizeof(float));
    pipe_.InitBuffer(work_, kTileLength / kLanes * sizeof(float));
    pipe_.InitBuffer(part_, 32);
    pipe_.InitBuffer(total_, 32);
  }

  __aicore__ inline void Process() {
    for (uint64_t row = 0; row < rows_; row += kBatchRows) {
      const uint32_t count = Least(kBatchRows, rows_ - row);
      LocalTensor<float> y = y_queue_.AllocTensor<float>();
      for (uint32_t i = 0; i < count; ++i) SumRow(y[i], row + i);
      y_queue_.EnQue(y);
      CopyOut(row, count);
    }
  }

 private:
  __aicore__ inline void SumRow(const LocalTensor<float>& sum, uint64_t row) {
    LocalTensor<float> total = total_.Get<float>();
    Duplicate(total, 0.0f, 1);
    for (uint64_t column = 0; column < columns_; column += kTileLength) {
      const uint32_t count = Least(kTileLength, columns_ - column);
      CopyIn(row * columns_ + column, count);
      Compute(total, count);
    }
    // Only a reduction can put its result inside a block. GetValue would stall the copies.
    PipeBarrier<PIPE_V>();
    ReduceSum(sum, total, work_.Get<float>(), 1);
  }

  __aicore__ inline void CopyIn(uint64_t offset, uint32_t count) {
    LocalTensor<float> x = x_queue_.AllocTensor<float>();
    const DataCopyExtParams burst{1, static_cast<uint32_t>(count * sizeof(float)), 0, 0, 0};
    if (has_copy_pad_) {
      DataCopyPad(x, x_global_[offset], burst, DataCopyPadExtParams<float>());
    } else {
      CopyWithoutPad(x, x_global_[offset], count);
    }
    x_queue_.EnQue(x);
  }

  __aicore__ inline void Compute(const LocalTensor<float>& total, uint32_t count) {
    LocalTensor<float> x = x_queue_.DeQue<float>();
    LocalTensor<float> part = part_.Get<float>();
    ReduceSum(part, x, work_.Get<float>(), count);
    PipeBarrier<PIPE_V>();
    Add(total, total, part, 1);
    x_queue_.FreeTensor(x);
  }

  __aicore__ inline void CopyOut(uint64_t row, uint32_t count) {
    LocalTensor<float> y = y_queue_.DeQue<float>();
    const DataCopyExtParams burst{1, static_cast<uint32_t>(count * sizeof(float)), 0, 0, 0};
    if (has_copy_pad_) {
      DataCopyPad(y_global_[row], y, burst);
    } else {
      CopyWithoutPad(y_global_[row], y, count);
    }
    y_queue_.FreeTensor(y);
  }

  TPipe pipe_;
  TQue<TPosition::VECIN, 1> x_queue_;
  TQue<TPosition::VECOUT, 1> y_queue_;
  TBuf<TPosition::VECCALC> work_, part_, total_;
  GlobalTensor<float> x_global_, y_global_;
  uint64_t rows_, columns_;
  bool has_copy_pad_;
};

extern "C" __global__ __aicore__ void row_sum(GM_ADDR x, GM_ADDR y, uint64_t rows,
                                              uint64_t core_rows, uint64_t columns,
                                              uint32_t has_copy_pad) {
  KernelRowSum kernel;
  kernel.Init(x, y, rows, core_rows, columns, has_copy_pad);
  kernel.Process();
}
