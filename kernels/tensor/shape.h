// Shapes, and how they broadcast.
#pragma once

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/format.h"

namespace opkiln {

inline constexpr int kMaxRank = 12;

// Sizes from the outermost axis to the innermost. No size at all is a scalar.
using Shape = absl::InlinedVector<int64_t, 8>;

// The shape must have passed CheckSizes.
int64_t NumElements(const Shape& shape);

// "[4,3]"
std::string ToString(const Shape& shape);

// The shape with leading 1s up to `rank`.
Shape PadToRank(Shape shape, size_t rank);

// Axis i of the result is axis order[i] of `shape`.
Shape Permute(const Shape& shape, const Shape& order);

// NumPy's rule. The error names the first axis that disagrees.
absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b);

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

// Everything about a tensor but its contents.
struct TensorDesc {
  DType dtype = DType::kFloat32;
  Shape shape;
  Format format = Format::kNd;
  // What a blocked tensor was before blocking. A plain one leaves these unset.
  Shape ori_shape;
  Format ori_format = Format::kNd;

  int64_t elements() const { return NumElements(shape); }
  int64_t bytes() const { return elements() * SizeOf(dtype); }
  bool operator==(const TensorDesc&) const = default;
};

// Refuses a negative size, and sizes whose product could overflow.
absl::Status CheckSizes(const Shape& shape);

// Also refuses too high a rank, and a description that contradicts itself.
absl::Status Validate(const TensorDesc& desc);

// "float16[4,3]", "int8[1,4,5,3]:NHWC", or "int8[1,1,4,5,32]:NC1HWC0:NHWC[1,4,5,3]"
std::string ToString(const TensorDesc& desc);

}  // namespace opkiln
