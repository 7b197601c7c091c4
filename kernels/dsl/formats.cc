#include "kernels/dsl/formats.h"

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/padding.h"
#include "kernels/tensor/layout.h"

namespace opkiln::dsl {
namespace {

// The sizes without padding, in the stored order, with channels in place of blocks.
Shape RealExtents(const TensorDesc& blocked, const Blocking& blocking) {
  return Permute(blocked.ori_shape, blocking.order);
}

// A box of real elements, and how each of the two layouts walks it.
struct Region {
  Shape extents;
  Window plain;
  Window blocked;
};

// The full blocks, and the channels of the last one. Either may be empty.
std::vector<Region> RegionsOf(const TensorDesc& blocked) {
  const Blocking blocking = BlockingOf(blocked);
  const size_t axis = blocking.block_axis;
  const int64_t lanes = blocking.extents.back();
  Region full{RealExtents(blocked, blocking),
              {Permute(Window::Dense(blocked.ori_shape).strides, blocking.order)},
              Window::Dense(blocking.extents)};
  const int64_t channels = full.extents[axis];
  full.extents[axis] = channels / lanes;
  full.extents.push_back(lanes);
  full.plain.strides.push_back(int64_t{full.plain.strides[axis]});
  full.plain.strides[axis] *= lanes;

  Region rest = full;
  rest.extents[axis] = 1;
  rest.extents.back() = channels % lanes;
  rest.plain.offset = full.extents[axis] * full.plain.strides[axis];
  rest.blocked.offset = full.extents[axis] * full.blocked.strides[axis];
  return {full, rest};
}

Value Block(Value x, const TensorDesc& to) {
  const Blocking blocking = BlockingOf(to);
  const std::vector<Region> regions = RegionsOf(to);
  std::vector<Piece> pieces;
  const auto add_zeros = [&](Shape extents, Window window, size_t axis) {
    window.offset += extents[axis] * window.strides[axis];
    extents[axis] = blocking.extents[axis] - extents[axis];
    pieces.push_back({x.builder().Fill(int64_t{0}, x.dtype(), extents), window});
  };
  for (const Region& region : regions) {
    pieces.push_back({View(x, region.extents, region.plain), region.blocked});
  }
  const Region& rest = regions.back();
  if (rest.extents.back() > 0) add_zeros(rest.extents, rest.blocked, rest.extents.size() - 1);
  if (const auto rows = blocking.row_axis) {
    Shape extents = blocking.extents;
    extents[*rows] = rest.extents[*rows];
    add_zeros(extents, regions.front().blocked, *rows);
  }
  return Assemble(to.shape, pieces);
}

Value Unblock(Value x, const TensorDesc& from) {
  std::vector<Piece> pieces;
  for (const Region& region : RegionsOf(from)) {
    pieces.push_back({View(x, region.extents, region.blocked), region.plain});
  }
  return Assemble(from.ori_shape, pieces);
}

}  // namespace

Value Relayout(Value x, const TensorDesc& from, const TensorDesc& to) {
  if (from == to) return IsBlocked(to.format) ? ClearPadding(x, to) : x;
  const Value plain = IsBlocked(from.format) ? Unblock(x, from) : x;
  if (IsBlocked(to.format)) return Block(plain, to);
  return Transpose(plain, Permutation(Original(from).format, to.format, plain.rank()));
}

Value InBlocks(Value x, size_t axis) {
  const int64_t lanes = BlockLanes(x.dtype());
  return SplitAxis(Completed(x, axis, lanes), axis, lanes);
}

Value ClearPadding(Value x, const TensorDesc& desc) {
  if (desc.elements() == 0) return x;
  const Blocking blocking = BlockingOf(desc);
  const Shape real = RealExtents(desc, blocking);
  const size_t last = x.rank() - 1;
  const auto index = [&](size_t axis) {
    return x.builder().Iota(x.shape(), axis, IndexDType(desc.elements()));
  };
  const size_t blocks = blocking.block_axis;
  if (const int64_t lanes = real[blocks] % x.size(last); lanes != 0) {
    // FRACTAL_Z has more than the blocks on this axis.
    const int64_t last_block = x.size(blocks) - x.size(blocks) / blocking.extents[blocks];
    x = Select((index(blocks) < last_block) | (index(last) < lanes), x, 0);
  }
  if (blocking.row_axis && real.back() % kFractalRows != 0) {
    x = Select(index(last - 2) * kFractalRows + index(last - 1) < real.back(), x, 0);
  }
  return x;
}

}  // namespace opkiln::dsl
