#include "kernels/dsl/panels.h"

#include <vector>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/movement.h"

namespace opkiln::dsl {
namespace {

Value ElementsFromPanels(Value load, const Shape& shape, const Packing& packing) {
  // The packed axes, and how far the weight's own elements move along each.
  Shape extents = packing.terms;
  Shape strides = packing.term_strides;
  extents.back() /= packing.group;
  strides.back() *= packing.group;
  extents.insert(extents.begin(), packing.columns / kCubeLanes);
  strides.insert(strides.begin(), kCubeLanes * packing.column_stride);
  extents.insert(extents.end(), {kCubeLanes, packing.group});
  strides.insert(strides.end(), {packing.column_stride, packing.term_strides.back()});

  Window packed = Window::Dense(extents);
  std::vector<Piece> pieces{{View(load, extents, packed), {strides}}};
  const int64_t blocks = std::exchange(extents.front(), 1);
  extents[extents.size() - 2] = packing.columns % kCubeLanes;
  packed.offset = blocks * NumElements(packing.terms) * kCubeLanes;
  pieces.push_back({View(load, extents, packed), {strides, blocks * strides.front()}});
  return Assemble(shape, pieces);
}

Value NibblesFromPanels(Value load, const Shape& shape, const Packing& packing) {
  const int64_t bytes = NumElements(shape);
  const Value high = Apply(Primitive::kShiftRight, {load, 4});
  const Value packed = Assemble({2 * load.elements()}, {{load & 15, {{2}, 0}}, {high, {{2}, 1}}});
  const Value plain = ElementsFromPanels(packed, {2 * bytes}, packing);
  const auto half = [&](int64_t which) { return Reshape(Slice(plain, 0, which, bytes, 2), shape); };
  return half(0) | Apply(Primitive::kShiftLeft, {half(1), 4});
}

}  // namespace

Value InPanels(Value plain, size_t batch_axes, DType dtype, int64_t group) {
  const size_t last = plain.rank() - 1;
  const int64_t columns = plain.size(last);
  const auto blocks_of = [&](int64_t start, int64_t count, int64_t lanes) {
    Shape order(last + 3);
    for (size_t axis = 0; axis < last; ++axis) order[axis + (axis < batch_axes ? 0 : 1)] = axis;
    order[batch_axes] = last + 1;
    order[last + 1] = last + 2;
    order[last + 2] = last;
    const Value part = SplitAxis(Slice(plain, last, start, count), last, lanes);
    return Cast(Transpose(SplitAxis(part, last - 1, group), order), dtype);
  };
  const int64_t rest = columns % kCubeLanes;
  const Value whole_blocks = blocks_of(0, columns - rest, kCubeLanes);
  Shape shape = whole_blocks.shape();
  shape[batch_axes] = CeilDiv(columns, kCubeLanes);

  const auto [source, window] = Unwrap(plain);
  if (batch_axes == 0 && window.offset == 0 && dtype == source.stage().dtype) {
    if (const auto stored = StoredPanels(source, Packing::Of(plain.shape(), window.strides, group)))
      return Reshape(*stored, shape);
  }
  if (rest == 0) return whole_blocks;
  Shape corner(shape.size());
  corner[batch_axes] = shape[batch_axes] - 1;
  std::vector pieces{At(Shape(shape.size()), shape, whole_blocks),
                     At(corner, shape, blocks_of(columns - rest, rest, rest))};
  Shape padding = pieces.back().value.shape();
  corner[last + 1] = rest;
  padding[last + 1] = kCubeLanes - rest;
  pieces.push_back(At(corner, shape, plain.builder().Fill(int64_t{0}, dtype, padding)));
  return Assemble(shape, pieces);
}

Value FromPanels(Value load, const Shape& shape, std::shared_ptr<const Packing> packing) {
  const Value plain = packing->of_nibbles() ? NibblesFromPanels(load, shape, *packing)
                                            : ElementsFromPanels(load, shape, *packing);
  // A cast of an assembly would move into its pieces, and so lose the note.
  const Value weight(load.builder(), {{Primitive::kCast, load.dtype(), {plain.id()}}, shape},
                     load.dtype());
  load.builder().notes.packed[weight.id()] = {load.id(), std::move(packing)};
  return weight;
}

std::optional<Value> StoredPanels(Value weight, const Packing& packing) {
  Builder& builder = weight.builder();
  const Notes::Packed* note = NoteOf(builder.notes.packed, builder.program->Owner(weight.id()));
  if (note == nullptr || !builder.target.is_host || *note->packing != packing) return std::nullopt;
  return Value(builder, note->load, weight.stage().dtype);
}

}  // namespace opkiln::dsl
