// c = a b, of the types that `from` picks. Tiling key 0 uses the cube unit's own calls, and 1 the
// Matmul object. The test finds the number of each way from the enum.
#include "kernel_operator.h"
#include "lib/matmul_intf.h"

using namespace AscendC;

// clang-format off
enum class Way {
  Plain, Twice, Biased, BiasInBursts, Transposing, HalfRelu, Fractals, ThroughCo2,
  SkipsA1, SkipsB1, SkipsL0, SkipsCo1,
  All, AllAsync, AllAtomic, Tiles, TilesAsync, Halves,
};
// clang-format on

struct Tensors {
  GM_ADDR a;
  GM_ADDR b;
  GM_ADDR bias;
  GM_ADDR c;
};

template <typename T>
GlobalTensor<T> Global(GM_ADDR address) {
  GlobalTensor<T> tensor;
  tensor.SetGlobalBuffer((__gm__ T*)address);
  return tensor;
}

// A queue and its one tensor.
template <TPosition kPosition, typename T>
struct Stage {
  Stage(TPipe& pipe, uint32_t bytes) {
    pipe.InitBuffer(queue, 1, bytes);
    tensor = queue.template AllocTensor<T>();
  }
  ~Stage() { queue.FreeTensor(tensor); }

  void HandOver(bool skips = false) {
    if (skips) return;
    queue.EnQue(tensor);
    tensor = queue.template DeQue<T>();
  }

  TQue<kPosition, 1> queue;
  LocalTensor<T> tensor;
};

// `b` is n by k, but for the way Transposing.
template <typename T, typename Sum>
void UseMmad(const Tensors& at, const ProductsTiling& args) {
  constexpr uint16_t kC0 = 32 / sizeof(T), kFractal = 16 * kC0, kSide = kC0 > 16 ? kC0 : 16;
  const Way way = static_cast<Way>(args.way);
  const uint16_t m = args.m, n = args.n, k = args.k;
  const uint16_t down = Ceil(m, 16), across = Ceil(n, 16), deep = Ceil(k, kC0);
  TPipe pipe;
  Stage<TPosition::A1, T> a1(pipe, 32768);
  Stage<TPosition::B1, T> b1(pipe, 32768);
  Stage<TPosition::A2, T> a2(pipe, 32768);
  Stage<TPosition::B2, T> b2(pipe, 32768);
  Stage<TPosition::CO1, Sum> co1(pipe, 32768);

  // A single row lies as a plain vector.
  DataCopy(a1.tensor, Global<T>(at.a), Nd2NzParams(1, m, k, 0, k, m == 1 ? 1 : 16 * down, 1, 0));
  a1.HandOver(way == Way::SkipsA1);
  for (int i = 0; i < down; ++i) {
    LoadData(a2.tensor[i * deep * kFractal], a1.tensor[i * kFractal],
             LoadData2DParams{0, uint8_t(m == 1 ? Ceil(k, kFractal) : deep), down, 0, 0, false, 0});
  }
  a2.HandOver(way == Way::SkipsL0);

  if (way == Way::Transposing) {
    // L1 gets rows of squares.
    DataCopy(b1.tensor, Global<T>(at.b),
             Nd2NzParams(k / kSide, kSide, n, kSide * n, n, kSide, 1, kSide * n));
    b1.HandOver();
    LoadData2dTransposeParams params;
    params.repeatTimes = n / kSide;
    params.srcStride = 1;
    params.dstGap = sizeof(T) == 1;
    params.dstFracGap = sizeof(T) == 4 ? across - 1 : 0;
    for (int first = 0; first < k; first += kSide)
      LoadDataWithTranspose(b2.tensor[first * n], b1.tensor[first * n], params);
  } else {
    DataCopy(b1.tensor, Global<T>(at.b), Nd2NzParams(1, n, k, 0, k, 16 * across, 1, 0));
    b1.HandOver(way == Way::SkipsB1);
    LoadData(b2.tensor, b1.tensor, LoadData2DParams{0, uint8_t(deep * across), 1, 0, 0, false, 0});
  }
  b2.HandOver(way == Way::SkipsL0);

  if (way == Way::Biased || way == Way::BiasInBursts) {
    Stage<TPosition::C1, Sum> c1(pipe, 512);
    Stage<TPosition::C2, Sum> c2(pipe, 512);
    DataCopy(c1.tensor, Global<Sum>(at.bias), n);
    c1.HandOver();
    if (way == Way::Biased) {
      DataCopy(c2.tensor, c1.tensor, n);
    } else {
      DataCopy(c2.tensor, c1.tensor, {1, uint16_t(n * sizeof(Sum) / 64), 0, 0});
    }
    c2.HandOver();
    Mmad(co1.tensor, a2.tensor, b2.tensor, c2.tensor, MmadParams(m, n, k, 0, true, false));
  } else {
    Mmad(co1.tensor, a2.tensor, b2.tensor, MmadParams(m, n, k, 0, false, true));
  }
  if (way == Way::Twice) {
    PipeBarrier<PIPE_M>();
    Mmad(co1.tensor, a2.tensor, b2.tensor, MmadParams(m, n, k, 0, false, false));
  }
  co1.HandOver(way == Way::SkipsCo1);

  FixpipeParamsV220 params(n, m, 16 * down, n, way == Way::HalfRelu);
  if (way == Way::HalfRelu) {
    params.quantPre = QuantMode_t::F322F16;
    Fixpipe(Global<half>(at.c), co1.tensor, params);
  } else if (way == Way::Fractals) {
    params.dstStride = 2 * m;
    Fixpipe<Sum, Sum, CFG_NZ>(Global<Sum>(at.c), co1.tensor, params);
  } else if (way == Way::ThroughCo2) {
    Stage<TPosition::CO2, Sum> co2(pipe, 32768);
    DataCopyEnhancedParams enhanced;
    enhanced.blockMode = BlockMode::BLOCK_MODE_MATRIX;
    DataCopy(co2.tensor, co1.tensor, {1, uint16_t(down * across), 0, 0}, enhanced);
    co2.HandOver();
    for (int i = 0; i < across; ++i) {
      DataCopy(Global<Sum>(at.c)[16 * i], co2.tensor[i * down * 256],
               {m, 2, 0, uint16_t(2 * across - 2)});
    }
  } else {
    Fixpipe(Global<Sum>(at.c), co1.tensor, params);
  }
}

// Bits 0 and 1 of `turns` say that `a` and `b` are stored transposed.
template <typename T, typename Sum>
void UseMatmul(const Tensors& at, const ProductsTiling& args) {
  using Factor = MatmulType<TPosition::GM, CubeFormat::ND, T, true>;
  using Result = MatmulType<TPosition::GM, CubeFormat::ND, Sum>;
  const Way way = static_cast<Way>(args.way);
  TCubeTiling t;
  t.usedCoreNum = 1;
  t.M = t.singleCoreM = args.m;
  t.N = t.singleCoreN = args.n;
  t.Ka = t.Kb = t.singleCoreK = args.k;
  t.baseM = 32, t.baseN = 48, t.baseK = 32;
  t.isBias = way == Way::All;
  TPipe pipe;
  matmul::Matmul<Factor, Factor, Result, Result> product;
  REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), product, &t);
  if (GetBlockIdx() > 0 && way != Way::AllAtomic) return;

  const GlobalTensor<Sum> c = Global<Sum>(at.c);
  product.SetTensorA(Global<T>(at.a), args.turns & 1);
  product.SetTensorB(Global<T>(at.b), args.turns & 2);
  if (way == Way::All) {
    product.SetBias(Global<Sum>(at.bias));
    product.IterateAll(c);
  } else if (way == Way::AllAsync) {
    product.template IterateAll<false>(c, 0, false, true);
    product.WaitIterateAll();
  } else if (way == Way::AllAtomic) {
    product.IterateAll(c, 1);
  } else if (way == Way::Tiles) {
    while (product.Iterate()) product.GetTensorC(c);
  } else if (way == Way::Halves) {
    product.SetTail(-1, -1, args.k / 2);
    product.Iterate();
    product.SetTensorA(Global<T>(at.a)[args.k / 2]);
    product.SetTensorB(Global<T>(at.b)[args.k / 2 * args.n]);
    product.Iterate(true);
    product.GetTensorC(c);
  } else {
    const int size = t.baseM * t.baseN;
    Stage<TPosition::VECOUT, Sum> tile(pipe, size * sizeof(Sum));
    product.template Iterate<false>();
    for (int first = 0; first < args.m * args.n; first += size) {
      product.template GetTensorC<false>(tile.tensor, 0, true);
      product.WaitGetTensorC();
      Adds(tile.tensor, tile.tensor, Sum(1), size);
      tile.HandOver();
      DataCopy(c[first], tile.tensor, size);
      PipeBarrier<PIPE_ALL>();
    }
  }
  product.End();
}

template <typename T, typename Sum>
void Run(const Tensors& at, const ProductsTiling& args) {
  TILING_KEY_IS(0) ? UseMmad<T, Sum>(at, args) : UseMatmul<T, Sum>(at, args);
}

extern "C" __global__ __aicore__ void products(GM_ADDR a, GM_ADDR b, GM_ADDR bias, GM_ADDR c,
                                               ProductsTiling args) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
  KERNEL_TASK_TYPE(0, KERNEL_TYPE_AIC_ONLY);
  if (args.from == 0) Run<half, float>({a, b, bias, c}, args);
  if (args.from == 1) Run<float, float>({a, b, bias, c}, args);
  if (args.from == 2) Run<bfloat16_t, float>({a, b, bias, c}, args);
  if (args.from == 3) Run<int8_t, int32_t>({a, b, bias, c}, args);
}
