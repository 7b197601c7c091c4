#include "kernels/tensor/shape.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/tensor/layout.h"
#include "kernels/tensor/status.h"

namespace opkiln {

int64_t NumElements(const Shape& shape) {
  int64_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

std::string ToString(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ","), "]");
}

Shape PadToRank(Shape shape, size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape Permute(const Shape& shape, const Shape& order) {
  Shape permuted;
  for (int64_t axis : order) permuted.push_back(shape[axis]);
  return permuted;
}

absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b) {
  if (a == b || b.empty()) return a;
  Shape result = PadToRank(a, b.size());
  const Shape other = PadToRank(b, a.size());
  for (size_t axis = 0; axis < result.size(); ++axis) {
    if (result[axis] == 1) {
      result[axis] = other[axis];
    } else if (other[axis] != 1 && other[axis] != result[axis]) {
      return InvalidArgument("axis ", axis, " is ", result[axis], " against ", other[axis]);
    }
  }
  return result;
}

absl::Status CheckSizes(const Shape& shape) {
  // Leaves room to add up the bytes of thousands of tensors without overflow.
  constexpr int64_t kMaxElements = int64_t{1} << 48;
  int64_t product = 1;
  for (int64_t size : shape) {
    if (size < 0) return InvalidArgument("shape ", ToString(shape), " has a negative size");
    // An empty tensor's other sizes count too: reducing its empty axis brings them back.
    if (__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product) ||
        product > kMaxElements) {
      return InvalidArgument("the sizes of shape ", ToString(shape), " multiply past 2^48");
    }
  }
  return absl::OkStatus();
}

absl::Status Validate(const TensorDesc& desc) {
  if (const size_t rank = std::max(desc.shape.size(), desc.ori_shape.size()); rank > kMaxRank) {
    return InvalidArgument("rank ", rank, " is above the limit of ", kMaxRank);
  }
  RETURN_IF_ERROR(CheckSizes(desc.shape));
  return ValidateLayout(desc);
}

std::string ToString(const TensorDesc& desc) {
  std::string text = absl::StrCat(Name(desc.dtype), ToString(desc.shape));
  if (desc.format != Format::kNd) absl::StrAppend(&text, ":", Name(desc.format));
  if (IsBlocked(desc.format)) {
    absl::StrAppend(&text, ":", Name(desc.ori_format), ToString(desc.ori_shape));
  }
  return text;
}

}  // namespace opkiln
