// The vector calls. Each has two forms: one works on the first `count` elements, and the other on
// the lanes that `mask` picks in each of `repeats` repeats of 256 bytes, with strides in blocks.
//
// Any dtype compiles. Whether the SoC's instruction takes it is checked when the call runs.
#pragma once

#include <initializer_list>

#include "tensors.h"

namespace AscendC {

enum class RoundMode {
  CAST_NONE,
  CAST_RINT,
  CAST_FLOOR,
  CAST_CEIL,
  CAST_ROUND,
  CAST_TRUNC,
  CAST_ODD
};
// With the first, every repeat uses the first repeat's bits of the mask.
enum class SELMODE { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };

enum class MaskMode { NORMAL, COUNTER };
// What a reduction writes for each repeat. An index has the bits of an unsigned integer.
enum class ReduceOrder { ORDER_ONLY_VALUE, ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_INDEX };

struct CopyRepeatParams {
  uint16_t dstStride = 1;
  uint16_t srcStride = 1;
  uint16_t dstRepeatSize = 8;
  uint16_t srcRepeatSize = 8;
};

struct UnaryRepeatParams {
  uint16_t dstBlkStride = 1;
  uint16_t srcBlkStride = 1;
  uint8_t dstRepStride = 8;
  uint8_t srcRepStride = 8;

  constexpr UnaryRepeatParams() = default;
  constexpr UnaryRepeatParams(uint16_t dst_block, uint16_t src_block, uint8_t dst_repeat,
                              uint8_t src_repeat)
      : dstBlkStride(dst_block),
        srcBlkStride(src_block),
        dstRepStride(dst_repeat),
        srcRepStride(src_repeat) {}
};

struct BinaryRepeatParams {
  uint8_t dstBlkStride = 1;
  uint8_t src0BlkStride = 1;
  uint8_t src1BlkStride = 1;
  uint8_t dstRepStride = 8;
  uint8_t src0RepStride = 8;
  uint8_t src1RepStride = 8;

  constexpr BinaryRepeatParams() = default;
  constexpr BinaryRepeatParams(uint8_t dst_block, uint8_t src0_block, uint8_t src1_block,
                               uint8_t dst_repeat, uint8_t src0_repeat, uint8_t src1_repeat)
      : dstBlkStride(dst_block),
        src0BlkStride(src0_block),
        src1BlkStride(src1_block),
        dstRepStride(dst_repeat),
        src0RepStride(src0_repeat),
        src1RepStride(src1_repeat) {}
};

}  // namespace AscendC

namespace opkiln_ascendc {

// A number of lanes, or two words with a bit for each.
struct Mask {
  Mask(uint64_t lanes) : count(lanes) {}
  template <typename Word>
  Mask(Word* words) : bits(words) {}

  Extent Times(int64_t repeats, bool sets_mask) const {
    return {count, true, repeats, bits, sets_mask};
  }

  int64_t count = 0;
  const uint64_t* bits = nullptr;
};

template <typename T>
Operand Of(const AscendC::LocalTensor<T>& tensor, int64_t block_stride = 1,
           int64_t repeat_stride = 8) {
  static_cast<void>(kUsesVectorUnit<T>);
  return {DTypeOf<T>(), tensor.place(), nullptr, block_stride, repeat_stride};
}

template <typename T>
Operand OfScalar(const T& value) {
  return {DTypeOf<T>(), {}, &value};
}

// It is a byte where there is no scale, so that it widens no repeat.
template <typename To, typename From>
Operand ScaleOfCast() {
  static constexpr int8_t kOne = 1;
  constexpr bool kIsScaled = std::is_same_v<To, half> && std::is_same_v<From, int32_t>;
  return kIsScaled ? OfScalar(host->self.deq_scale) : OfScalar(kOne);
}

inline int64_t IssueVector(Site site, const char* name, Extent extent, const Operand& result,
                           std::initializer_list<Operand> sources, int64_t mode = 0) {
  const VectorCall call{name,   extent,          mode,
                        result, sources.begin(), static_cast<int32_t>(sources.size())};
  return host->vector(site, &call);
}

}  // namespace opkiln_ascendc

// Operands with the strides of `params`.
#define OPKILN_DST opkiln_ascendc::Of(dst, params.dstBlkStride, params.dstRepStride)
#define OPKILN_SRC(name) opkiln_ascendc::Of(name, params.name##BlkStride, params.name##RepStride)
#define OPKILN_REPEATS(Params) opkiln_ascendc::Mask mask, int32_t repeats, const Params &params

#define OPKILN_BINARY(Name)                                                                    \
  template <typename T, bool kSetsMask = true>                                                 \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1, \
            int32_t count, OPKILN_SITE) {                                                      \
    using opkiln_ascendc::Of;                                                                  \
    IssueVector(site, #Name, {count}, Of(dst), {Of(src0), Of(src1)});                          \
  }                                                                                            \
  template <typename T, bool kSetsMask = true>                                                 \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1, \
            OPKILN_REPEATS(BinaryRepeatParams), OPKILN_SITE) {                                 \
    IssueVector(site, #Name, mask.Times(repeats, kSetsMask), OPKILN_DST,                       \
                {OPKILN_SRC(src0), OPKILN_SRC(src1)});                                         \
  }

// The destination is also the last source.
#define OPKILN_UPDATES(Name)                                                                   \
  template <typename T, typename U, bool kSetsMask = true>                                     \
  void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src0, const LocalTensor<U>& src1, \
            int32_t count, OPKILN_SITE) {                                                      \
    using opkiln_ascendc::Of;                                                                  \
    IssueVector(site, #Name, {count}, Of(dst), {Of(src0), Of(src1), Of(dst)});                 \
  }                                                                                            \
  template <typename T, typename U, bool kSetsMask = true>                                     \
  void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src0, const LocalTensor<U>& src1, \
            OPKILN_REPEATS(BinaryRepeatParams), OPKILN_SITE) {                                 \
    IssueVector(site, #Name, mask.Times(repeats, kSetsMask), OPKILN_DST,                       \
                {OPKILN_SRC(src0), OPKILN_SRC(src1), OPKILN_DST});                             \
  }

#define OPKILN_WITH_SCALAR(Name)                                                                \
  template <typename T, bool kSetsMask = true>                                                  \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                               \
            opkiln_ascendc::Scalar<T> scalar, int32_t count, OPKILN_SITE) {                     \
    using opkiln_ascendc::Of;                                                                   \
    IssueVector(site, #Name, {count}, Of(dst), {Of(src), opkiln_ascendc::OfScalar(scalar)});    \
  }                                                                                             \
  template <typename T, bool kSetsMask = true>                                                  \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                               \
            opkiln_ascendc::Scalar<T> scalar, OPKILN_REPEATS(UnaryRepeatParams), OPKILN_SITE) { \
    IssueVector(site, #Name, mask.Times(repeats, kSetsMask), OPKILN_DST,                        \
                {OPKILN_SRC(src), opkiln_ascendc::OfScalar(scalar)});                           \
  }

#define OPKILN_UNARY(Name)                                                                      \
  template <typename T, bool kSetsMask = true>                                                  \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count, OPKILN_SITE) { \
    IssueVector(site, #Name, {count}, opkiln_ascendc::Of(dst), {opkiln_ascendc::Of(src)});      \
  }                                                                                             \
  template <typename T, bool kSetsMask = true>                                                  \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                               \
            OPKILN_REPEATS(UnaryRepeatParams), OPKILN_SITE) {                                   \
    IssueVector(site, #Name, mask.Times(repeats, kSetsMask), OPKILN_DST, {OPKILN_SRC(src)});    \
  }

// Gives one element. `work` needs an element for each repeat, and loses what it held. With
// `gives_index`, dst[1] has the bits of the first extreme's index.
#define OPKILN_REDUCE(Name)                                                                   \
  template <typename T, bool kSetsMask = true>                                                \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work, \
            int32_t count, bool gives_index = false, OPKILN_SITE) {                           \
    using opkiln_ascendc::Of;                                                                 \
    IssueVector(site, #Name, {count}, Of(dst), {Of(src), Of(work)}, gives_index);             \
  }                                                                                           \
  template <typename T, bool kSetsMask = true>                                                \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work, \
            opkiln_ascendc::Mask mask, int32_t repeats, int32_t src_repeat_stride,            \
            bool gives_index = false, OPKILN_SITE) {                                          \
    using opkiln_ascendc::Of;                                                                 \
    IssueVector(site, #Name, mask.Times(repeats, kSetsMask), Of(dst),                         \
                {Of(src, 1, src_repeat_stride), Of(work)}, gives_index);                      \
  }

// Gives one element for each repeat, block or pair. `dst_repeat_stride` counts whole repeats'
// results. The arguments are `mask` and `repeats`, whose order differs among these calls.
#define OPKILN_REDUCE_PARTS(Name, ...)                                                      \
  template <typename T, bool kSetsMask = true>                                              \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, __VA_ARGS__,              \
            int32_t dst_repeat_stride, int32_t src_block_stride, int32_t src_repeat_stride, \
            OPKILN_SITE) {                                                                  \
    using opkiln_ascendc::Of;                                                               \
    IssueVector(site, #Name, mask.Times(repeats, kSetsMask), Of(dst, 1, dst_repeat_stride), \
                {Of(src, src_block_stride, src_repeat_stride)});                            \
  }

#define OPKILN_EXTREME_OF_REPEATS(Name)                                                       \
  template <typename T, bool kSetsMask = true>                                                \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, opkiln_ascendc::Mask mask,  \
            int32_t repeats, int32_t dst_repeat_stride, int32_t src_block_stride,             \
            int32_t src_repeat_stride, ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX,    \
            OPKILN_SITE) {                                                                    \
    using opkiln_ascendc::Of;                                                                 \
    IssueVector(site, #Name, mask.Times(repeats, kSetsMask), Of(dst, 1, dst_repeat_stride),   \
                {Of(src, src_block_stride, src_repeat_stride)}, static_cast<int32_t>(order)); \
  }

namespace AscendC {

// A call whose kSetsMask is false takes this mask. After SetMaskCount, a mask is a count of
// elements, and the call works out its own repeats.
template <typename T, MaskMode = MaskMode::NORMAL>
void SetVectorMask(int32_t lanes) {
  const opkiln_ascendc::Extent mask{lanes};
  opkiln_ascendc::host->set_mask(&mask);
}
template <typename T, MaskMode = MaskMode::NORMAL>
void SetVectorMask(uint64_t high, uint64_t low) {
  const uint64_t bits[] = {low, high};
  const opkiln_ascendc::Extent mask{0, true, 0, bits};
  opkiln_ascendc::host->set_mask(&mask);
}
inline void ResetMask() { SetVectorMask<uint8_t>(~uint64_t{0}, ~uint64_t{0}); }
inline void SetMaskCount() { opkiln_ascendc::host->set_mask_counts(true); }
inline void SetMaskNorm() { opkiln_ascendc::host->set_mask_counts(false); }

OPKILN_BINARY(Add)
OPKILN_BINARY(Sub)
OPKILN_BINARY(Mul)
OPKILN_BINARY(Div)
OPKILN_BINARY(Max)
OPKILN_BINARY(Min)
OPKILN_BINARY(And)
OPKILN_BINARY(Or)
OPKILN_BINARY(AddRelu)
OPKILN_BINARY(SubRelu)

OPKILN_UPDATES(MulAddDst)
OPKILN_UPDATES(FusedMulAdd)
OPKILN_UPDATES(FusedMulAddRelu)

OPKILN_WITH_SCALAR(Adds)
OPKILN_WITH_SCALAR(Muls)
OPKILN_WITH_SCALAR(Maxs)
OPKILN_WITH_SCALAR(Mins)
OPKILN_WITH_SCALAR(LeakyRelu)
OPKILN_WITH_SCALAR(ShiftLeft)
OPKILN_WITH_SCALAR(ShiftRight)

OPKILN_UNARY(Exp)
OPKILN_UNARY(Ln)
OPKILN_UNARY(Abs)
OPKILN_UNARY(Sqrt)
OPKILN_UNARY(Rsqrt)
OPKILN_UNARY(Reciprocal)
OPKILN_UNARY(Relu)
OPKILN_UNARY(Not)

OPKILN_REDUCE(ReduceSum)
OPKILN_REDUCE(ReduceMax)
OPKILN_REDUCE(ReduceMin)

OPKILN_REDUCE_PARTS(WholeReduceSum, opkiln_ascendc::Mask mask, int32_t repeats)
OPKILN_EXTREME_OF_REPEATS(WholeReduceMax)
OPKILN_EXTREME_OF_REPEATS(WholeReduceMin)
OPKILN_REDUCE_PARTS(BlockReduceSum, int32_t repeats, opkiln_ascendc::Mask mask)
OPKILN_REDUCE_PARTS(BlockReduceMax, int32_t repeats, opkiln_ascendc::Mask mask)
OPKILN_REDUCE_PARTS(BlockReduceMin, int32_t repeats, opkiln_ascendc::Mask mask)
OPKILN_REDUCE_PARTS(PairReduceSum, int32_t repeats, opkiln_ascendc::Mask mask)

template <typename T, bool kSetsMask = true>
void Duplicate(const LocalTensor<T>& dst, opkiln_ascendc::Scalar<T> scalar, int32_t count,
               OPKILN_SITE) {
  IssueVector(site, "Duplicate", {count}, opkiln_ascendc::Of(dst),
              {opkiln_ascendc::OfScalar(scalar)});
}
template <typename T, bool kSetsMask = true>
void Duplicate(const LocalTensor<T>& dst, opkiln_ascendc::Scalar<T> scalar,
               opkiln_ascendc::Mask mask, int32_t repeats, uint16_t block_stride,
               uint8_t repeat_stride, OPKILN_SITE) {
  IssueVector(site, "Duplicate", mask.Times(repeats, kSetsMask),
              opkiln_ascendc::Of(dst, block_stride, repeat_stride),
              {opkiln_ascendc::OfScalar(scalar)});
}

template <typename T, bool kSetsMask = true>
void RepeatReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeats,
                     int32_t mask, int32_t /*dst_block_stride*/, int32_t src_block_stride,
                     int32_t dst_repeat_stride, int32_t src_repeat_stride, OPKILN_SITE) {
  WholeReduceSum<T, kSetsMask>(dst, src, mask, repeats, dst_repeat_stride, src_block_stride,
                               src_repeat_stride, site);
}

// dst += scalar * src
template <typename T, typename U, bool kSetsMask = true>
void Axpy(const LocalTensor<T>& dst, const LocalTensor<U>& src, opkiln_ascendc::Scalar<U> scalar,
          int32_t count, OPKILN_SITE) {
  using opkiln_ascendc::Of;
  IssueVector(site, "Axpy", {count}, Of(dst), {Of(src), opkiln_ascendc::OfScalar(scalar), Of(dst)});
}
template <typename T, typename U, bool kSetsMask = true>
void Axpy(const LocalTensor<T>& dst, const LocalTensor<U>& src, opkiln_ascendc::Scalar<U> scalar,
          OPKILN_REPEATS(UnaryRepeatParams), OPKILN_SITE) {
  IssueVector(site, "Axpy", mask.Times(repeats, kSetsMask), OPKILN_DST,
              {OPKILN_SRC(src), opkiln_ascendc::OfScalar(scalar), OPKILN_DST});
}

template <typename T, bool kSetsMask = true>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, OPKILN_REPEATS(CopyRepeatParams),
          OPKILN_SITE) {
  using opkiln_ascendc::Of;
  IssueVector(site, "Copy", mask.Times(repeats, kSetsMask),
              Of(dst, params.dstStride, params.dstRepeatSize),
              {Of(src, params.srcStride, params.srcRepeatSize)});
}

template <typename T>
void ArithProgression(const LocalTensor<T>& dst, opkiln_ascendc::Scalar<T> first,
                      opkiln_ascendc::Scalar<T> step, int32_t count, OPKILN_SITE) {
  using opkiln_ascendc::OfScalar;
  IssueVector(site, "ArithProgression", {count}, opkiln_ascendc::Of(dst),
              {OfScalar(first), OfScalar(step)});
}
template <typename T>
void CreateVecIndex(const LocalTensor<T>& dst, opkiln_ascendc::Scalar<T> first, int32_t count,
                    OPKILN_SITE) {
  IssueVector(site, "CreateVecIndex", {count}, opkiln_ascendc::Of(dst),
              {opkiln_ascendc::OfScalar(first)});
}
template <typename T>
void CreateVecIndex(const LocalTensor<T>& dst, opkiln_ascendc::Scalar<T> first,
                    opkiln_ascendc::Mask mask, int32_t repeats, uint16_t block_stride,
                    uint8_t repeat_stride, OPKILN_SITE) {
  IssueVector(site, "CreateVecIndex", mask.Times(repeats, true),
              opkiln_ascendc::Of(dst, block_stride, repeat_stride),
              {opkiln_ascendc::OfScalar(first)});
}

// A Cast from int32 to float16 multiplies by this.
inline void SetDeqScale(half scale) { opkiln_ascendc::host->self.deq_scale = scale; }

// From a float to the same type, any mode but CAST_NONE rounds to a whole number.
template <typename To, typename From, bool kSetsMask = true>
void Cast(const LocalTensor<To>& dst, const LocalTensor<From>& src, RoundMode mode, int32_t count,
          OPKILN_SITE) {
  using opkiln_ascendc::Of;
  IssueVector(site, "Cast", {count}, Of(dst), {Of(src), opkiln_ascendc::ScaleOfCast<To, From>()},
              static_cast<int32_t>(mode));
}
template <typename To, typename From, bool kSetsMask = true>
void Cast(const LocalTensor<To>& dst, const LocalTensor<From>& src, RoundMode mode,
          OPKILN_REPEATS(UnaryRepeatParams), OPKILN_SITE) {
  IssueVector(site, "Cast", mask.Times(repeats, kSetsMask), OPKILN_DST,
              {OPKILN_SRC(src), opkiln_ascendc::ScaleOfCast<To, From>()},
              static_cast<int32_t>(mode));
}

// `dst` gets a bit for each element, from the lowest bit of its first byte.
template <typename T, typename Bits, bool kSetsMask = true>
void Compare(const LocalTensor<Bits>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,
             CMPMODE mode, int32_t count, OPKILN_SITE) {
  using opkiln_ascendc::Of;
  IssueVector(site, "Compare", {count}, Of(dst), {Of(src0), Of(src1)}, static_cast<int32_t>(mode));
}
template <typename T, typename Bits, bool kSetsMask = true>
void Compare(const LocalTensor<Bits>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,
             CMPMODE mode, OPKILN_REPEATS(BinaryRepeatParams), OPKILN_SITE) {
  IssueVector(site, "Compare", mask.Times(repeats, kSetsMask), OPKILN_DST,
              {OPKILN_SRC(src0), OPKILN_SRC(src1)}, static_cast<int32_t>(mode));
}
template <typename T, typename Bits, bool kSetsMask = true>
void CompareScalar(const LocalTensor<Bits>& dst, const LocalTensor<T>& src,
                   opkiln_ascendc::Scalar<T> scalar, CMPMODE mode, int32_t count, OPKILN_SITE) {
  using opkiln_ascendc::Of;
  IssueVector(site, "CompareScalar", {count}, Of(dst), {Of(src), opkiln_ascendc::OfScalar(scalar)},
              static_cast<int32_t>(mode));
}
template <typename T, typename Bits, bool kSetsMask = true>
void CompareScalar(const LocalTensor<Bits>& dst, const LocalTensor<T>& src,
                   opkiln_ascendc::Scalar<T> scalar, CMPMODE mode,
                   OPKILN_REPEATS(UnaryRepeatParams), OPKILN_SITE) {
  IssueVector(site, "CompareScalar", mask.Times(repeats, kSetsMask), OPKILN_DST,
              {OPKILN_SRC(src), opkiln_ascendc::OfScalar(scalar)}, static_cast<int32_t>(mode));
}

// Takes `src0` where a bit of `bits` is set.
template <typename T, typename Bits, bool kSetsMask = true>
void Select(const LocalTensor<T>& dst, const LocalTensor<Bits>& bits, const LocalTensor<T>& src0,
            const LocalTensor<T>& src1, SELMODE mode, int32_t count, OPKILN_SITE) {
  using opkiln_ascendc::Of;
  IssueVector(site, "Select", {count}, Of(dst), {Of(bits), Of(src0), Of(src1)},
              static_cast<int32_t>(mode));
}
template <typename T, typename Bits, bool kSetsMask = true>
void Select(const LocalTensor<T>& dst, const LocalTensor<Bits>& bits, const LocalTensor<T>& src0,
            const LocalTensor<T>& src1, SELMODE mode, OPKILN_REPEATS(BinaryRepeatParams),
            OPKILN_SITE) {
  IssueVector(site, "Select", mask.Times(repeats, kSetsMask), OPKILN_DST,
              {opkiln_ascendc::Of(bits), OPKILN_SRC(src0), OPKILN_SRC(src1)},
              static_cast<int32_t>(mode));
}
template <typename T, typename Bits, bool kSetsMask = true>
void Select(const LocalTensor<T>& dst, const LocalTensor<Bits>& bits, const LocalTensor<T>& src0,
            opkiln_ascendc::Scalar<T> scalar, SELMODE mode, int32_t count, OPKILN_SITE) {
  using opkiln_ascendc::Of;
  IssueVector(site, "Select", {count}, Of(dst),
              {Of(bits), Of(src0), opkiln_ascendc::OfScalar(scalar)}, static_cast<int32_t>(mode));
}
template <typename T, typename Bits, bool kSetsMask = true>
void Select(const LocalTensor<T>& dst, const LocalTensor<Bits>& bits, const LocalTensor<T>& src0,
            opkiln_ascendc::Scalar<T> scalar, SELMODE mode, OPKILN_REPEATS(BinaryRepeatParams),
            OPKILN_SITE) {
  IssueVector(site, "Select", mask.Times(repeats, kSetsMask), OPKILN_DST,
              {opkiln_ascendc::Of(bits), OPKILN_SRC(src0), opkiln_ascendc::OfScalar(scalar)},
              static_cast<int32_t>(mode));
}

}  // namespace AscendC

#undef OPKILN_DST
#undef OPKILN_SRC
#undef OPKILN_REPEATS
#undef OPKILN_BINARY
#undef OPKILN_UPDATES
#undef OPKILN_EXTREME_OF_REPEATS
#undef OPKILN_WITH_SCALAR
#undef OPKILN_UNARY
#undef OPKILN_REDUCE
#undef OPKILN_REDUCE_PARTS
