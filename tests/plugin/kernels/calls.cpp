// Makes one call on the bytes of `a` and `b`, which it views as the type that `from` picks. The
// result starts as zeros. The test finds the number of each call from the enum.
#include "kernel_operator.h"

using namespace AscendC;

// clang-format off
enum class Call {
  Add, Sub, Mul, Div, Max, Min, And, Or, Adds, Muls, Maxs, Mins,
  Exp, Ln, Abs, Sqrt, Rsqrt, Reciprocal, Relu, Not, Duplicate, Cast,
  Compare, CompareScalar, Select, SelectScalar, ReduceSum, ReduceMax, ReduceMin,
  StridedSub, MaskedMuls, StridedCast, MaskedReduceSum, WholeReduceSum, BlockReduceMax, PairReduceSum,
  Bursts, PaddedBursts, Elements, PastTheTail, MaskedTail,
};
// clang-format on

template <typename Visitor>
void WithType(int index, Visitor visit) {
  if (index == 0) visit(half{});
  if (index == 1) visit(float{});
  if (index == 2) visit(bfloat16_t{});
  if (index == 3) visit(int8_t{});
  if (index == 4) visit(uint8_t{});
  if (index == 5) visit(int16_t{});
  if (index == 6) visit(int32_t{});
  if (index == 7) visit(int64_t{});
}

struct Buffers {
  TBuf<> a, b, z, work;
  GM_ADDR global_a;
};

template <typename T>
void Run(const CallsTiling& args, const Buffers& buffers) {
  const LocalTensor<T> a = buffers.a.Get<T>(), b = buffers.b.Get<T>(), z = buffers.z.Get<T>();
  const LocalTensor<T> work = buffers.work.Get<T>();
  const LocalTensor<uint8_t> bits = buffers.z.Get<uint8_t>();
  GlobalTensor<T> global;
  global.SetGlobalBuffer((__gm__ T*)buffers.global_a);
  const int n = args.count;
  const T scalar = static_cast<T>(args.scalar);
  uint64_t every_third[2] = {0x9249249249249249, 0};
  // clang-format off
  switch (static_cast<Call>(args.call)) {
    case Call::Add: return Add(z, a, b, n);
    case Call::Sub: return Sub(z, a, b, n);
    case Call::Mul: return Mul<T>(z, a, b, n);
    case Call::Div: return Div(z, a, b, n);
    case Call::Max: return Max(z, a, b, n);
    case Call::Min: return Min(z, a, b, n);
    case Call::And: return And(z, a, b, n);
    case Call::Or: return Or(z, a, b, n);
    case Call::Adds: return Adds(z, a, scalar, n);
    case Call::Muls: return Muls(z, a, scalar, n);
    case Call::Maxs: return Maxs(z, a, scalar, n);
    case Call::Mins: return Mins(z, a, scalar, n);
    case Call::Exp: return Exp(z, a, n);
    case Call::Ln: return Ln(z, a, n);
    case Call::Abs: return Abs(z, a, n);
    case Call::Sqrt: return Sqrt(z, a, n);
    case Call::Rsqrt: return Rsqrt(z, a, n);
    case Call::Reciprocal: return Reciprocal(z, a, n);
    case Call::Relu: return Relu(z, a, n);
    case Call::Not: return Not(z, a, n);
    case Call::Duplicate: return Duplicate(z, scalar, n);
    case Call::Cast:
      if (args.scalar != 0) SetDeqScale(static_cast<half>(args.scalar));
      return WithType(args.to, [&](auto to) {
        Cast(z.template ReinterpretCast<decltype(to)>(), a, static_cast<RoundMode>(args.mode), n);
      });
    case Call::Compare: return Compare(bits, a, b, static_cast<CMPMODE>(args.mode), n);
    case Call::CompareScalar: return CompareScalar(bits, a, scalar, static_cast<CMPMODE>(args.mode), n);
    case Call::Select:
      Compare(buffers.work.Get<uint8_t>(), a, b, CMPMODE::LT, n);
      return Select(z, buffers.work.Get<uint8_t>(), a, b, static_cast<SELMODE>(args.mode), n);
    case Call::SelectScalar:
      Compare(buffers.work.Get<uint8_t>(), a, b, CMPMODE::LT, n);
      return Select(z, buffers.work.Get<uint8_t>(), a, scalar, SELMODE::VSEL_TENSOR_SCALAR_MODE, n);
    case Call::ReduceSum: return ReduceSum(z, a, work, n);
    case Call::ReduceMax: return ReduceMax(z, a, work, n, true);
    case Call::ReduceMin: return ReduceMin(z, a, a, n, true);
    case Call::StridedSub: return Sub(z, a, b, 20, 3, {1, 2, 1, 3, 16, 0});
    case Call::MaskedMuls: return Muls(z, a, scalar, every_third, 2, {1, 1, 8, 8});
    case Call::StridedCast:
      return Cast(buffers.z.Get<float>(), a, RoundMode::CAST_NONE, 64, 3, {1, 1, 8, 8});
    case Call::MaskedReduceSum: return ReduceSum(z, a, work, 10, 4, 2);
    case Call::WholeReduceSum: return WholeReduceSum(z, a, 50, 4, 2, 1, 8);
    case Call::BlockReduceMax: return BlockReduceMax(z, a, 4, 64, 1, 1, 8);
    case Call::PairReduceSum: return PairReduceSum(z, a, 4, 64, 1, 1, 8);
    case Call::Bursts:
      DataCopy(work, global, {3, 2, 1, 0});
      PipeBarrier<PIPE_ALL>();
      return DataCopy(z, work, DataCopyParams(2, 3, 0, 1));
    case Call::PaddedBursts: return DataCopyPad(z, global[1], {2, 3 * sizeof(T), 2 * sizeof(T), 1, 0}, {true, 2, 1, scalar});
    case Call::Elements:
      for (int i = 0; i < n; ++i) z(i) = global.GetValue(n - 1 - i);
      return z.SetValue(n, a(0));
    case Call::PastTheTail:
      DataCopyPad(work, global, {1, static_cast<uint16_t>(n * sizeof(T)), 0, 0}, {});
      PipeBarrier<PIPE_ALL>();
      Muls(work, work, scalar, 128);
      return Adds(z, work, 0, n);
    case Call::MaskedTail:
      DataCopyPad(work, global, {1, static_cast<uint16_t>(n * sizeof(T)), 0, 0}, {});
      PipeBarrier<PIPE_ALL>();
      buffers.b.Get<uint8_t>().SetValue(0, min(args.mode, int64_t{255}));
      return Select(z, buffers.b.Get<uint8_t>(), work, T(sqrt(4.0f)), SELMODE::VSEL_TENSOR_SCALAR_MODE, 8);
  }
  // clang-format on
}

extern "C" __global__ __aicore__ void calls(GM_ADDR a, GM_ADDR b, GM_ADDR z, CallsTiling args) {
  TPipe pipe;
  Buffers buffers;
  GlobalTensor<uint8_t> as, bs, zs;
  as.SetGlobalBuffer(buffers.global_a = a);
  bs.SetGlobalBuffer(b);
  zs.SetGlobalBuffer(z);
  for (TBuf<>* buffer : {&buffers.a, &buffers.b, &buffers.z, &buffers.work}) {
    pipe.InitBuffer(*buffer, args.bytes);
  }
  DataCopy(buffers.a.Get<uint8_t>(), as, args.bytes);
  DataCopy(buffers.b.Get<uint8_t>(), bs, args.bytes);
  Duplicate(buffers.z.Get<int16_t>(), 0, args.bytes / 2);
  PipeBarrier<PIPE_ALL>();
  WithType(args.from, [&](auto from) { Run<decltype(from)>(args, buffers); });
  PipeBarrier<PIPE_ALL>();
  DataCopy(zs, buffers.z.Get<uint8_t>(), args.bytes);
}
