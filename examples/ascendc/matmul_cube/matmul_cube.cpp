// c = a b on the cube unit, at any size. Each block makes one tile of c, and walks along k in
// steps:
//
//   device memory -DataCopy-> L1 -LoadData-> L0A, L0B -Mmad-> L0C -Fixpipe-> device memory
//
// A fractal is 16 by 16 elements. The queues order the pipes, and their two buffers let the next
// step's copies overlap this step's products.
#include "kernel_operator.h"

using namespace AscendC;

constexpr uint32_t kTile = 128;
constexpr uint32_t kSide = 16;
constexpr uint32_t kFractal = kSide * kSide;

class KernelMatMul {
 public:
  __aicore__ inline void Init(GM_ADDR a, GM_ADDR b, GM_ADDR c, uint32_t m, uint32_t n, uint32_t k) {
    const uint64_t row = GetBlockIdx() / Ceil(n, kTile) * kTile;
    const uint64_t column = GetBlockIdx() % Ceil(n, kTile) * kTile;
    n_ = n;
    k_ = k;
    rows_ = min(kTile, m - row);
    columns_ = min(kTile, n - column);
    // Mmad takes a single row in another layout, so it is given at least two.
    mmad_rows_ = max(rows_, 2U);
    a_global_.SetGlobalBuffer((__gm__ half*)a + row * k);
    b_global_.SetGlobalBuffer((__gm__ half*)b + column);
    c_global_.SetGlobalBuffer((__gm__ float*)c + row * n + column);
    pipe_.InitBuffer(a1_, 2, kTile * kTile * sizeof(half));
    pipe_.InitBuffer(b1_, 2, kTile * kTile * sizeof(half));
    pipe_.InitBuffer(a2_, 2, kTile * kTile * sizeof(half));
    pipe_.InitBuffer(b2_, 2, kTile * kTile * sizeof(half));
    pipe_.InitBuffer(co1_, 1, kTile * kTile * sizeof(float));
  }

  __aicore__ inline void Process() {
    LocalTensor<float> sums = co1_.AllocTensor<float>();
    for (uint64_t first = 0; first < k_; first += kTile) {
      const uint32_t terms = min(kTile, k_ - first);
      CopyIn(a1_, a_global_[first], rows_, terms, k_);
      CopyIn(b1_, b_global_[first * n_], terms, columns_, n_);
      Load(a1_, a2_, rows_, terms, false);
      Load(b1_, b2_, terms, columns_, true);
      Multiply(sums, terms, first == 0);
    }
    co1_.EnQue(sums);
    CopyOut();
  }

 private:
  // In L1 a matrix lies as columns of fractals.
  template <typename Queue>
  __aicore__ inline void CopyIn(Queue& queue, const GlobalTensor<half>& from, uint32_t rows,
                                uint32_t columns, uint32_t stride) {
    LocalTensor<half> tile = queue.template AllocTensor<half>();
    Nd2NzParams params;
    params.ndNum = 1;
    params.nValue = rows;
    params.dValue = columns;
    params.srcDValue = stride;
    params.dstNzC0Stride = AlignUp(rows, kSide);
    params.dstNzNStride = 1;
    DataCopy(tile, from, params);
    queue.EnQue(tile);
  }

  // In L0A and L0B it lies as rows of fractals, and those of L0B are transposed.
  template <typename From, typename To>
  __aicore__ inline void Load(From& from, To& to, uint32_t rows, uint32_t columns,
                              bool transposes) {
    LocalTensor<half> source = from.template DeQue<half>();
    LocalTensor<half> tile = to.template AllocTensor<half>();
    LoadData2DParams params;
    params.repeatTimes = Ceil(columns, kSide);
    params.srcStride = Ceil(rows, kSide);
    params.ifTranspose = transposes;
    for (uint32_t i = 0; i < Ceil(rows, kSide); ++i) {
      LoadData(tile[i * params.repeatTimes * kFractal], source[i * kFractal], params);
    }
    to.EnQue(tile);
    from.FreeTensor(source);
  }

  __aicore__ inline void Multiply(const LocalTensor<float>& sums, uint32_t terms, bool is_first) {
    LocalTensor<half> a = a2_.DeQue<half>();
    LocalTensor<half> b = b2_.DeQue<half>();
    MmadParams params;
    params.m = mmad_rows_;
    params.n = columns_;
    params.k = terms;
    params.cmatrixInitVal = is_first;
    Mmad(sums, a, b, params);
    a2_.FreeTensor(a);
    b2_.FreeTensor(b);
  }

  __aicore__ inline void CopyOut() {
    LocalTensor<float> sums = co1_.DeQue<float>();
    Fixpipe(c_global_, sums, FixpipeParamsV220(columns_, rows_, AlignUp(rows_, kSide), n_, false));
    co1_.FreeTensor(sums);
  }

  TPipe pipe_;
  TQue<TPosition::A1, 1> a1_;
  TQue<TPosition::B1, 1> b1_;
  TQue<TPosition::A2, 1> a2_;
  TQue<TPosition::B2, 1> b2_;
  TQue<TPosition::CO1, 1> co1_;
  GlobalTensor<half> a_global_, b_global_;
  GlobalTensor<float> c_global_;
  uint32_t n_, k_, rows_, columns_, mmad_rows_;
};

extern "C" __global__ __aicore__ void matmul_cube(GM_ADDR a, GM_ADDR b, GM_ADDR c, uint32_t m,
                                                  uint32_t n, uint32_t k) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
  KernelMatMul kernel;
  kernel.Init(a, b, c, m, n, k);
  kernel.Process();
}
