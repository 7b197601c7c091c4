// The fast Fourier transform, as matrix products.
//
// Complex numbers lie along the first axis: the real parts, and then the imaginary parts. Real
// numbers have the first alone.
//
// A short transform is one product with its matrix. A longer one is Stockham's form of Cooley and
// Tukey's: a short transform, twiddle factors, and a transform of the remaining length over more
// columns. A length without a small factor becomes a convolution, by Bluestein's algorithm. So any
// length n takes n log n operations and log n stages. Kernels compute the factors, and no plan
// holds a table.
#pragma once

#include <cstdint>

#include "kernels/dsl/value.h"

namespace opkiln {

// The squares of indices up to this fit in an int64.
inline constexpr int64_t kLongestTransform = int64_t{1} << 31;

// cos(2π × steps / period) as `dtype`, where `steps` holds multiples of 1/4 as float64. The angle
// is reduced exactly, so a quarter turn gives exactly 0.
dsl::Value CosOfTurn(dsl::Value steps, int64_t period, DType dtype);

// Transforms each column of x[1 or 2, n, columns], and gives [2, n, columns]. `x` is float32 or
// float64, and not empty. The inverse is not divided by n.
dsl::Value FourierTransform(dsl::Value x, bool inverse);

}  // namespace opkiln
