// Functions that only move elements, and keep every bit. Their arguments must be in range.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/dsl/value.h"

namespace opkiln::dsl {

Value Reshape(Value x, const Shape& shape);
// Removes `axes`, whose sizes are 1.
Value Squeeze(Value x, AxisSet axes);
// A list, reshaped to lie along one of `rank` axes.
Value AlongAxis(Value list, size_t axis, size_t rank);

// Views cost nothing by themselves: the kernel that uses one reads through it.
//
// out[i…] = x[window(i…)], counting x's elements in row-major order.
Value View(Value x, const Shape& shape, const Window& window);
Value Transpose(Value x, const Shape& order);
Value Slice(Value x, size_t axis, int64_t start, int64_t count, int64_t step = 1);
Value Flip(Value x, size_t axis);
Value Expand(Value x, const Shape& shape);
// Two axes in place of one, of which the second has `inner` elements.
Value SplitAxis(Value x, size_t axis, int64_t inner);
// `from` has a letter for each axis of x, and `to` for each of the result. A letter that only one
// of them has stands for an axis of size 1.
Value Arrange(Value x, absl::string_view from, absl::string_view to);

// Each piece is stored straight into its window of the result. Together they cover it exactly.
// Concat, Pad and a block's padding are pieces, so no inner loop tests for a border.
struct Piece {
  Value value;
  Window window;
};
// `x` as a window of something that is no view, so that views of views stay one.
Piece Unwrap(Value x);
Value Assemble(const Shape& shape, const std::vector<Piece>& pieces);
// The piece that puts `value` at `corner` of a tensor of `shape`.
Piece At(const Shape& corner, const Shape& shape, Value value);
// If the first part is a carried input that the node may append to, only the others are stored.
Value Concat(const std::vector<Value>& parts, size_t axis);
// Whether Concat would do that.
bool IsGrowable(Value x);
// `x` in memory of its own. An epilogue would otherwise compute it again for each row.
Value Stored(Value x);

// As int64. One that is too large stays too large.
Value AsIndex(Value index);
// Also counted from the front. One that is out of range fails the run.
Value CheckIndex(Value index, int64_t size);

// out[i…] = x[window(i…) + displacement[i…]]
//
// A client may rewrite an input or an output between two reads of it. So a displacement, here and
// in Scatter, must be in range even if each use of a value sees another: it must follow from
// CheckIndex or Clip by plain arithmetic, and not rely on a comparison beside it.
Value Gather(Value x, const Shape& shape, const Window& window, Value displacement);
// out[i…] = x[i…], with index[i…] in place of the index along `axis`.
Value GatherAlong(Value x, size_t axis, Value index);

// x, with each update combined into x[window(i…) + displacement[i…]], in order along `axis`.
// Updates that differ on another axis must not meet. kStore replaces.
Value Scatter(Value x, const Window& window, Value displacement, Value updates, size_t axis,
              Primitive combiner);

}  // namespace opkiln::dsl
