// Where each format puts a tensor's elements.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/tensor/shape.h"

namespace opkiln {

// The fractal formats pad one more axis to a multiple of this.
inline constexpr int64_t kFractalRows = 16;

// C0: the channels in one block.
int64_t BlockLanes(DType dtype);

// The axes of a plain tensor that hold its channels, and its batch.
size_t ChannelAxis(Format format);
size_t BatchAxis(Format format);

// The same tensor in a plain format: a blocked one as it was before blocking.
TensorDesc Original(const TensorDesc& desc);

// The same tensor in another format. Blocking keeps its original axes.
absl::StatusOr<TensorDesc> InFormat(const TensorDesc& desc, Format format);

// For each axis of plain format `to`, where it is in `from`. InFormat must allow the pair.
Shape Permutation(Format from, Format to, size_t rank);

// How a blocked tensor is stored: as a dense array over its original axes in another order, with
// blocks in place of channels, and then the lanes.
struct Blocking {
  // For each stored axis but the lanes, the original axis.
  Shape order;
  // The stored sizes, the lanes last. The format's own shape regroups some of them.
  Shape extents;
  // The stored axes of the blocks, and of the rows that a fractal pads.
  size_t block_axis = 0;
  std::optional<size_t> row_axis;
};

// The description must be valid and blocked.
Blocking BlockingOf(const TensorDesc& desc);

// The blocked tensor of this stored shape that has the channels and the formats of `like`. In a
// fractal format, the shape must be its own.
TensorDesc WithStoredShape(TensorDesc like, const Shape& shape);

// Refuses formats and shapes that contradict each other, and says which shape was expected.
absl::Status ValidateLayout(const TensorDesc& desc);

}  // namespace opkiln
