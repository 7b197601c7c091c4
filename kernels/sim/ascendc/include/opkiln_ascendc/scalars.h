// Constants, and helpers for the scalar pipe.
#pragma once

#include "language.h"

namespace AscendC {

inline constexpr int32_t ONE_BLK_SIZE = 32;
inline constexpr int32_t DEFAULT_C0_SIZE = 32;
inline constexpr int32_t ONE_REPEAT_BYTE_SIZE = 256;
inline constexpr int32_t DEFAULT_BLK_NUM = 8;
inline constexpr int32_t DEFAULT_BLK_STRIDE = 1;
inline constexpr int32_t DEFAULT_REPEAT_STRIDE = 8;
inline constexpr int32_t MAX_REPEAT_TIMES = 255;
inline constexpr int32_t BLOCK_CUBE = 16;
inline constexpr int32_t CUBE_MAX_SIZE = 256;
inline constexpr uint64_t MASK_PLACEHOLDER = 0;
inline constexpr uint64_t FULL_MASK = ~uint64_t{0};

template <typename T, typename U>
using IsSameType = std::is_same<T, U>;
template <bool kCondition, typename T, typename U>
using Conditional = std::conditional<kCondition, T, U>;

constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }

constexpr float ToFloat(bfloat16_t value) { return value; }
constexpr bfloat16_t ToBfloat16(float value) { return value; }

// These take two types, so that a kernel's own function of the same name is preferred.
template <typename A, typename B,
          typename = std::enable_if_t<std::is_integral_v<A> && std::is_integral_v<B>>>
constexpr std::common_type_t<A, B> Ceil(A a, B b) {
  return b == 0 ? 0 : (a + b - 1) / b;
}
template <typename A, typename B, typename = void>
constexpr auto DivCeil(A a, B b) {
  return Ceil(a, b);
}
template <typename A, typename B, typename = void>
constexpr auto CeilDivision(A a, B b) {
  return Ceil(a, b);
}
template <typename A, typename B, typename = void>
constexpr auto AlignUp(A a, B b) {
  return Ceil(a, b) * b;
}

template <int kValue>
constexpr int64_t ScalarGetCountOfValue(uint64_t bits) {
  return __builtin_popcountll(kValue == 1 ? bits : ~bits);
}
template <int kValue>
constexpr int64_t ScalarGetSFFValue(uint64_t bits) {
  return __builtin_ffsll(kValue == 1 ? bits : ~bits) - 1;
}
constexpr int64_t ScalarCountLeadingZero(uint64_t bits) {
  return bits == 0 ? 64 : __builtin_clzll(bits);
}

// Only the device's compiler makes use of these.
inline void InitSocState() {}
inline void ICachePreLoad(int64_t) {}
template <typename... Options>
void SetHF32Mode(Options...) {}

}  // namespace AscendC
