#include "kernels/eval/products.h"

#include <array>
#include <cstring>

#include "kernels/eval/loops.h"

namespace opkiln::eval {
namespace {

template <typename T>
T MulAdd(T a, T b, T c) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fma(a, b, c);
  } else {
    return kPlus(kTimes(a, b), c);
  }
}

template <typename T>
void AddToGroup(const T* left, const T* right, int64_t terms, T* sums) {
  std::array<std::array<T, kCubeLanes>, kRowsAtOnce> held{};
  std::memcpy(held.data(), sums, sizeof(held));
  for (int64_t term = 0; term < terms; ++term, right += kCubeLanes) {
#pragma GCC unroll 4
    for (int64_t row = 0; row < kRowsAtOnce; ++row) {
      const T factor = left[row * terms + term];
#pragma omp simd
      for (int64_t lane = 0; lane < kCubeLanes; ++lane) {
        held[row][lane] = MulAdd(factor, right[lane], held[row][lane]);
      }
    }
  }
  std::memcpy(sums, held.data(), sizeof(held));
}

}  // namespace

void AddProducts(const Factors& factors, std::byte* sums) {
  WithType(factors.dtype, [&]<typename Element>(Element) {
    using T = Wrapping<Element>;
    for (int64_t row = 0; row < factors.rows; row += kRowsAtOnce) {
      AddToGroup(As<T>(factors.left) + row * factors.terms, As<T>(factors.right), factors.terms,
                 As<T>(sums) + row * kCubeLanes);
    }
  });
}

}  // namespace opkiln::eval
