// What the device's compiler adds to C++.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <limits>
#include <type_traits>

#include "instrumentation.h"

#define __aicore__
#define __global__
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __BLOCK_LOCAL__
#define __force_inline__ inline
#define __forceinline__ inline
#define GM_ADDR uint8_t*
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

// The last parameter of each call that can be a mistake.
#define OPKILN_SITE ::opkiln_ascendc::Site site = ::opkiln_ascendc::Site::Here()

// Kernels test this to choose their code for Atlas A2. -D overrides it.
#ifndef __CCE_AICORE__
#define __CCE_AICORE__ 220
#endif

#ifndef __FLT16_MAX__
#error "half needs a compiler with _Float16, such as GCC 12 or Clang 15"
#endif
using half = _Float16;

// It converts, but has no arithmetic of its own.
struct bfloat16_t {
  bfloat16_t() = default;
  constexpr bfloat16_t(float value) : bits(Round(__builtin_bit_cast(uint32_t, value))) {}
  constexpr operator float() const { return __builtin_bit_cast(float, uint32_t{bits} << 16); }

  uint16_t bits;

 private:
  static constexpr uint16_t Round(uint32_t wide) {
    const bool is_nan = (wide & 0x7fffffff) > 0x7f800000;
    return is_nan ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
};

// Two lie in a byte, so it only names a tensor's type.
struct int4b_t {
  int8_t storage;
};

// With two parameters, so that a kernel's own template of one is preferred.
template <typename A, typename B>
constexpr std::common_type_t<A, B> min(A a, B b) {
  return b < a ? b : a;
}

template <typename A, typename B>
constexpr std::common_type_t<A, B> max(A a, B b) {
  return a < b ? b : a;
}

namespace opkiln_ascendc {

inline Traits traits;

// A template that names one of these sets its trait when the program loads.
template <typename>
inline const bool kUsesVectorUnit = traits.uses_vector_unit = true;
template <typename>
inline const bool kUsesCubeUnit = traits.uses_cube_unit = true;

// Its number in ONNX, or 0.
template <typename T>
constexpr int32_t DTypeOf() {
  if constexpr (std::is_same_v<T, float>) return 1;
  if constexpr (std::is_same_v<T, bool>) return 9;
  if constexpr (std::is_same_v<T, half>) return 10;
  if constexpr (std::is_same_v<T, double>) return 11;
  if constexpr (std::is_same_v<T, bfloat16_t>) return 16;
  if constexpr (std::is_same_v<T, int4b_t>) return kInt4;
  constexpr int32_t kSigned[] = {3, 5, 6, 7};
  constexpr int32_t kUnsigned[] = {2, 4, 12, 13};
  if (!std::is_integral_v<T>) return 0;
  return (std::is_signed_v<T> ? kSigned : kUnsigned)[__builtin_ctz(sizeof(T))];
}

template <typename T>
inline constexpr int64_t kBitsOf = std::is_same_v<T, int4b_t> ? 4 : 8 * sizeof(T);

template <typename T>
constexpr int64_t BytesOf(int64_t elements) {
  return elements * kBitsOf<T> / 8;
}

// printf has no format for the 16-bit floats.
template <typename T>
auto Promoted(T value) {
  if constexpr (std::is_same_v<T, half> || std::is_same_v<T, bfloat16_t>) {
    return static_cast<double>(static_cast<float>(value));
  } else {
    return value;
  }
}

// A parameter of this type takes no part in deducing T, so Adds on half tensors takes 1.0.
template <typename T>
using Scalar = std::enable_if_t<true, T>;

}  // namespace opkiln_ascendc

#define OPKILN_ASSERT(condition, text) \
  ((condition) ? void() : ::opkiln_ascendc::host->fail({__FILE__, __LINE__}, "ASSERT fails: " text))
#define ASCENDC_DEBUG_ASSERT(condition, ...) OPKILN_ASSERT(condition, #condition)
#define ascendc_assert(condition, ...) OPKILN_ASSERT(condition, #condition)
#define ASSERT(condition) OPKILN_ASSERT(condition, #condition)
#define ASCENDC_ASSERT(condition, ...) OPKILN_ASSERT(condition, #condition)

namespace AscendC {

using ::int4b_t;

template <typename... Arguments>
void printf(const char* format, Arguments... arguments) {
  // The last argument keeps the compiler from warning of a format that has none.
  ::printf(format, opkiln_ascendc::Promoted(arguments)..., 0);
}
template <typename... Arguments>
void PRINTF(const char* format, Arguments... arguments) {
  AscendC::printf(format, arguments...);
}

inline void Trap(OPKILN_SITE) { opkiln_ascendc::host->fail(site, "the kernel calls Trap"); }

}  // namespace AscendC
