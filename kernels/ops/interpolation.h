// Reads images at places that are data, and that lie between their pixels.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/dsl/value.h"

namespace opkiln {

// Each is its number of taps along an axis. Cubic is Keys's, with a = −0.75.
enum class Interpolator : uint8_t { kNearest = 1, kLinear = 2, kCubic = 4 };

// How an image continues [1 2 3]: as 0 0, as 3 3, as 2 1, or as 3 2.
enum class Outside : uint8_t { kZeros, kBorder, kMirrorAtCentre, kMirrorAtEdge };

// The float that interpolates `dtype`, and that tells apart the pixels up to `reach`.
DType PlaceDType(DType dtype, int64_t reach);

// `x` is [images, channels, spatial axes…], and the result is [images, channels, points].
// There is a tensor of places for each spatial axis, with `points` for each image. A pixel's centre
// is at its index. The result has the dtype of the places, but for kNearest, which keeps that of x.
//
// No place reads outside x. One that is NaN gives NaN, or 0 for kNearest.
dsl::Value InterpolateAt(dsl::Value x, const std::vector<dsl::Value>& places, int64_t points,
                         Interpolator interpolator, Outside outside);

}  // namespace opkiln
