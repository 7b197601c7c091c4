#include "cli/common/tensors/reorder.h"

#include <algorithm>
#include <cstring>

#include "kernels/tensor/status.h"

namespace opkiln::cli {
namespace {

// Calls `body` with a value of an element's size, so that its loops copy with single moves.
template <typename Body>
void WithElementOf(DType dtype, Body body) {
  switch (SizeOf(dtype)) {
    case 1:
      return body(uint8_t{});
    case 2:
      return body(uint16_t{});
    case 4:
      return body(uint32_t{});
    default:
      return body(uint64_t{});
  }
}

struct Axis {
  int64_t size;
  int64_t from_stride;  // In bytes.
  int64_t to_stride;
};
using Axes = absl::InlinedVector<Axis, kMaxRank>;

template <size_t kBytes>
void CopyBlock(absl::Span<const Axis> axes, const std::byte* from, std::byte* to) {
  const Axis axis = axes.front();
  for (int64_t i = 0; i < axis.size; ++i, from += axis.from_stride, to += axis.to_stride) {
    if (axes.size() == 1) {
      std::memcpy(to, from, kBytes);
    } else {
      CopyBlock<kBytes>(axes.subspan(1), from, to);
    }
  }
}

// Halves the longest axis until a block is small enough for both of its sides to stay in cache.
template <size_t kBytes>
void CopyInBlocks(Axes axes, int64_t elements, const std::byte* from, std::byte* to) {
  constexpr int64_t kBlockElements = 1024;
  if (elements <= kBlockElements) return CopyBlock<kBytes>(axes, from, to);
  Axis& longest = *std::ranges::max_element(axes, {}, &Axis::size);
  const int64_t size = longest.size;
  const int64_t half = size / 2;
  longest.size = half;
  CopyInBlocks<kBytes>(axes, elements / size * half, from, to);
  longest.size = size - half;
  CopyInBlocks<kBytes>(axes, elements / size * longest.size, from + half * longest.from_stride,
                       to + half * longest.to_stride);
}

}  // namespace

absl::StatusOr<Tensor> FromBigEndian(const Tensor& tensor) {
  ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(tensor.desc));
  WithElementOf(tensor.desc.dtype, [&](auto element) {
    for (int64_t at = 0; at < tensor.data.size(); at += sizeof(element)) {
      const std::byte* from = tensor.data.data() + at;
      std::reverse_copy(from, from + sizeof(element), result.data.data() + at);
    }
  });
  return result;
}

absl::StatusOr<Tensor> FromColumnMajor(const Tensor& tensor) {
  const TensorDesc& desc = tensor.desc;
  if (desc.shape.size() < 2 || desc.elements() == 0) return tensor;
  Axes axes;
  int64_t from_stride = SizeOf(desc.dtype);
  int64_t to_stride = desc.bytes();
  for (int64_t size : desc.shape) {
    to_stride /= size;
    axes.push_back({size, from_stride, to_stride});
    from_stride *= size;
  }
  ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(desc));
  WithElementOf(desc.dtype, [&](auto element) {
    CopyInBlocks<sizeof(element)>(axes, desc.elements(), tensor.data.data(), result.data.data());
  });
  return result;
}

}  // namespace opkiln::cli
