// Makes one call on the bytes of `a` and `b`, which it views as the type that `from` picks. The
// result starts as zeros. The test finds the number of each call from the enum.
#include "kernel_operator.h"

using namespace AscendC;

// clang-format off
enum class Call {
  Copy, Axpy, WideAxpy, MulAddDst, WideMulAddDst, FusedMulAdd, FusedMulAddRelu, AddRelu, SubRelu,
  LeakyRelu, ShiftLeft, ShiftRight, Gather, MaskedGather, Scatter, GatherPattern, GatherBits,
  GatherCounted, CreateVecIndex, MaskedVecIndex, ArithProgression, Brcb, StridedBrcb, Transpose,
  BroadcastRows, BroadcastColumns, BroadcastOne, WholeReduceMax, WholeReduceMin, SetLanes, SetBits,
  Counter, CounterCast, Slices, Nd2Nz, Nz2Nd, ToInt4, FromInt4, SoftMax, SoftMaxInPlace, Sum, Mean,
  Tanh, Sigmoid, Silu, Gelu, Erf, Erfc, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh,
  Atanh, Log, Log2, Log10, Floor, Ceil, Round, Trunc, Frac, Sign, Swish, Clamp, Fmod, Xor,
  Power, PowerOfScalar, PowerToScalar, Operators, LessOperator, InitGlobalMemory,
};
// clang-format on

constexpr uint32_t kBytes = 4096;

// All are at fixed addresses, with no TPipe.
template <typename T>
LocalTensor<T> Buffer(int number) {
  return LocalTensor<T>(TPosition::VECCALC, number * kBytes, kBytes / sizeof(T));
}

template <typename T>
GlobalTensor<T> Global(GM_ADDR address) {
  GlobalTensor<T> tensor;
  tensor.SetGlobalBuffer((__gm__ T*)address);
  return tensor;
}

template <typename T>
void CopySlices(LocalTensor<T> to, GlobalTensor<T> from) {
  const uint32_t from_shape[] = {88, 5}, to_shape[] = {48, 2};
  from.SetShapeInfo(ShapeInfo(2, from_shape));
  to.SetShapeInfo(ShapeInfo(2, to_shape));
  SliceInfo from_slices[] = {{16, 70, 7, 3}, {1, 3, 1, 1}};
  SliceInfo to_slices[] = {{0, 47, 0, 3}, {0, 1, 0, 1}};
  DataCopy(to, from, to_slices, from_slices, 2);
}

template <typename T>
void Run(Call call, int n, int mode, T scalar, GM_ADDR input, GM_ADDR output) {
  LocalTensor<T> a = Buffer<T>(0), b = Buffer<T>(1), z = Buffer<T>(2);
  const LocalTensor<uint32_t> offsets = Buffer<uint32_t>(1);
  const LocalTensor<uint8_t> work = Buffer<uint8_t>(3);
  const LocalTensor<float> wide = Buffer<float>(2);
  constexpr int kLanes = 256 / sizeof(T);
  const uint32_t matrix[] = {5, 32}, row[] = {1, 32}, column[] = {5, 1}, one[] = {1}, all[] = {37};
  const auto order = static_cast<ReduceOrder>(mode);
  const SoftMaxTiling tiling{};
  uint64_t kept = 0;
  const auto note_kept = [&] { Buffer<int32_t>(2).SetValue(kBytes / 4 - 1, kept); };
  const auto keep_b = [&] { DataCopy(z, b, kBytes / sizeof(T)); };
  // clang-format off
  switch (call) {
    case Call::Copy: return Copy(z, a, 20, 3, {2, 1, 16, 4});
    case Call::Axpy: keep_b(); return Axpy(z, a, scalar, n);
    case Call::WideAxpy:
      Duplicate(wide, 2049.f, n);
      return Axpy(wide, Buffer<half>(0), half(3), n);
    case Call::MulAddDst: keep_b(); return MulAddDst(z, a, a, n);
    case Call::WideMulAddDst:
      Duplicate(wide, 2049.f, n);
      return MulAddDst(wide, Buffer<half>(0), Buffer<half>(1), 64, n / 64, {1, 1, 1, 8, 4, 4});
    case Call::FusedMulAdd: keep_b(); return FusedMulAdd(z, a, a[64], n);
    case Call::FusedMulAddRelu: keep_b(); return FusedMulAddRelu(z, a, a[64], n);
    case Call::AddRelu: return AddRelu(z, a, b, n);
    case Call::SubRelu: return SubRelu(z, a, b, n);
    case Call::LeakyRelu: return LeakyRelu(z, a, scalar, n);
    case Call::ShiftLeft: return ShiftLeft(z, a, scalar, n);
    case Call::ShiftRight: return ShiftRight(z, a, scalar, n);
    case Call::Gather: return Gather(z, a, offsets, mode, n);
    case Call::MaskedGather: return Gather(z, a, offsets, 0, kLanes, 3, 8);
    case Call::Scatter: return Scatter(z, a, offsets, mode, n);
    case Call::GatherPattern:
      GatherMask(z, a, mode, false, 0, {1, 3, 8, 0}, kept);
      return note_kept();
    case Call::GatherBits:
      GatherMask(z, a, Buffer<std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>(1), false, 0, {1, 3, 8, 1}, kept);
      return note_kept();
    case Call::GatherCounted:
      GatherMask(z, a, Buffer<std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>(1), true, n, {1, 1, 8, 8}, kept);
      return note_kept();
    case Call::CreateVecIndex: return CreateVecIndex(z, scalar, n);
    case Call::MaskedVecIndex: return CreateVecIndex(z, scalar, kLanes, 3, 1, 8);
    case Call::ArithProgression: return ArithProgression<T>(z, scalar, T(3), n);
    case Call::Brcb: return Brcb(z, a, 3, {1, 8});
    case Call::StridedBrcb: return Brcb(z, a, 2, {2, 1});
    case Call::Transpose: return Transpose(Buffer<half>(2), Buffer<half>(0));
    case Call::BroadcastRows: return Broadcast<T, 2, 0>(z, a, matrix, row);
    case Call::BroadcastColumns: return BroadCast<T, 2, 1>(z, a, matrix, column, work);
    case Call::BroadcastOne: return Broadcast<T, 1, 0>(z, a, all, one);
    case Call::WholeReduceMax: return WholeReduceMax(z, a, 50, 5, 1, 1, 8, order);
    case Call::WholeReduceMin: return WholeReduceMin(z, a, 50, 5, 1, 1, 8, order);
    case Call::SetLanes:
      SetVectorMask<T>(20);
      Add<T, false>(z, a, b, uint64_t{0}, 3, {1, 1, 1, 8, 8, 8});
      return ResetMask();
    case Call::SetBits:
      SetVectorMask<T>(sizeof(T) == 2 ? 1 : 0, 0xf0);
      Add<T, false>(z, a, b, uint64_t{0}, 3, {1, 1, 1, 8, 8, 8});
      return ResetMask();
    case Call::Counter:
      SetMaskCount();
      SetVectorMask<T, MaskMode::COUNTER>(0, n);
      Add<T, false>(z, a, b, uint64_t{0}, 1, {1, 1, 1, 8, 8, 8});
      Muls<T, false>(z, z, scalar, uint64_t{0}, 1, {1, 1, 8, 8});
      SetMaskNorm();
      return ResetMask();
    case Call::CounterCast:
      SetMaskCount();
      SetVectorMask<float, MaskMode::COUNTER>(n);
      Cast<float, half, false>(wide, Buffer<half>(0), RoundMode::CAST_NONE, uint64_t{0}, 1, {1, 1, 8, 4});
      SetMaskNorm();
      return ResetMask();
    case Call::Slices: return CopySlices(z, Global<T>(input));
    case Call::Nd2Nz: return DataCopy(z, Global<T>(input), Nd2NzParams(2, 5, 21, 150, 25, 6, 1, 512));
    case Call::Nz2Nd: return DataCopy(Global<T>(output), a, Nz2NdParamsFull(1, 5, 32, 1, 7, 48, 1));
    case Call::ToInt4: return Cast(Buffer<int4b_t>(2), Buffer<half>(0), static_cast<RoundMode>(mode), n);
    case Call::FromInt4: return Cast(Buffer<half>(2), Buffer<int4b_t>(0), RoundMode::CAST_NONE, n);
    case Call::SoftMax: return SoftMax<T>(z, z[512], z[768], a, work, tiling, {5, 48, 5, 37});
    case Call::SoftMaxInPlace: {
      const uint32_t shape[] = {2, 3, 32};
      DataCopy(z, a, 192);
      z.SetShapeInfo(ShapeInfo(3, shape, DataFormat::ND));
      return SoftMax<T, true>(z, z, tiling);
    }
    case Call::Sum: return Sum(z, a, work, {5, 96, 83});
    case Call::Mean: return Mean<T, float>(z, a, {5, 96, 83});
#define FUNCTION(Name) case Call::Name: return mode == 0 ? Name(z, a, n) : Name<T, false>(z, a, work, n);
    FUNCTION(Tanh) FUNCTION(Sigmoid) FUNCTION(Silu) FUNCTION(Gelu) FUNCTION(Erf) FUNCTION(Erfc)
    FUNCTION(Sin) FUNCTION(Cos) FUNCTION(Tan) FUNCTION(Asin) FUNCTION(Acos) FUNCTION(Atan)
    FUNCTION(Sinh) FUNCTION(Cosh) FUNCTION(Asinh) FUNCTION(Acosh) FUNCTION(Atanh) FUNCTION(Log)
    FUNCTION(Log2) FUNCTION(Log10) FUNCTION(Floor) FUNCTION(Ceil) FUNCTION(Round) FUNCTION(Trunc)
    FUNCTION(Frac) FUNCTION(Sign)
    case Call::Swish: return Swish(z, a, n, scalar);
    case Call::Clamp:
      ClampMax(z, a, work, scalar, n);
      return ClampMin(z, z, T(1), n);
    case Call::Fmod: return Fmod(z, a, b, n);
    case Call::Xor: return Xor(z, a, b, work, n);
    case Call::Power: return Power(z, a, b, n);
    case Call::PowerOfScalar: return Power(z, scalar, b, work, n);
    case Call::PowerToScalar: return Power<T, false>(z, a, scalar, n);
    case Call::Operators:
      z.SetSize(n);
      z = a + b;
      z = z * a;
      z = z - b;
      return;
    case Call::LessOperator:
      a.SetSize(n);
      Buffer<uint8_t>(2) = a < b;
      return;
    case Call::InitGlobalMemory: return InitGlobalMemory(Global<T>(output)[3], n, scalar);
  }
  // clang-format on
}

extern "C" __global__ __aicore__ void library(GM_ADDR a, GM_ADDR b, GM_ADDR z, int32_t number,
                                              int32_t from, int32_t count, int32_t mode,
                                              float scalar) {
  const Call call = static_cast<Call>(number);
  DataCopy(Buffer<uint8_t>(0), Global<uint8_t>(a), kBytes);
  DataCopy(Buffer<uint8_t>(1), Global<uint8_t>(b), kBytes);
  Duplicate(Buffer<int16_t>(2), 0, kBytes / 2);
  PipeBarrier<PIPE_ALL>();
  if (from == 0) Run<half>(call, count, mode, scalar, a, z);
  if (from == 1) Run<float>(call, count, mode, scalar, a, z);
  if (from == 2) Run<int16_t>(call, count, mode, scalar, a, z);
  if (from == 3) Run<int32_t>(call, count, mode, scalar, a, z);
  if (from == 4) Run<uint32_t>(call, count, mode, scalar, a, z);
  if (call == Call::Nz2Nd || call == Call::InitGlobalMemory) return;
  PipeBarrier<PIPE_ALL>();
  DataCopy(Global<uint8_t>(z), Buffer<uint8_t>(2), kBytes);
}
