#include "kernels/dsl/movement.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "kernels/dsl/arithmetic.h"

namespace opkiln::dsl {
namespace {

bool IsDense(const Window& window, const Shape& shape) {
  return window.Broadcast(shape, shape.size()) ==
         Window::Dense(shape).Broadcast(shape, shape.size());
}

Stage Reading(Primitive primitive, Value source, const Shape& shape, const Window& window) {
  Stage stage{{primitive, source.stage().dtype}, shape};
  stage.source = source.id();
  stage.window = window;
  return stage;
}

// Where no element need move, one value stands for all.
std::optional<Value> AsFill(Value x, const Shape& shape) {
  Builder& builder = x.builder();
  if (!builder.Allows(shape) || NumElements(shape) == 0)
    return builder.Fill(int64_t{0}, x.dtype(), shape);
  if (x.stage().primitive != Primitive::kScalar) return std::nullopt;
  return RoundLater(builder.Fill(x.stage().value, x.stage().dtype, shape), x.dtype());
}

std::vector<Piece> SideBySide(const std::vector<Value>& parts, const Shape& shape, size_t axis) {
  std::vector<Piece> pieces;
  Shape corner(shape.size());
  for (Value part : parts) {
    pieces.push_back(At(corner, shape, part));
    corner[axis] += part.size(axis);
  }
  return pieces;
}

// The parts, which make up `shape`, at the start of a longer array. That is the first part's own if
// it has room. Otherwise it is a new one of twice the length, so that a tensor which keeps growing
// is copied less than twice in all. A full array would be its own start, so none is filled up.
Value Grown(std::vector<Value> parts, const Shape& shape, size_t axis) {
  Builder& builder = parts.front().builder();
  const DType dtype = parts.front().dtype();
  auto [array, room] = builder.notes.growable.extract(parts.front().id()).mapped();
  for (Value& part : parts) part = Cast(part, dtype);
  if (room && room->axis == axis && shape[axis] < room->capacity) {
    Stage stage = Reading(Primitive::kAssemble, {builder, array, dtype}, room->ArrayOf(shape), {});
    for (const auto& [value, window] : SideBySide(parts, stage.shape, axis) | std::views::drop(1)) {
      if (value.elements() > 0) stage.pieces.push_back({value.id(), window});
    }
    if (!stage.pieces.empty()) array = builder.Add(std::move(stage));
  } else {
    constexpr int64_t kGrain = 64;
    room = {axis, shape[axis] < kGrain / 8 ? 2 * shape[axis] : RoundUp(2 * shape[axis], kGrain)};
    const Shape longer = room->ArrayOf(shape);
    if (!builder.Allows(longer)) return *AsFill(parts.front(), shape);
    parts.push_back(
        builder.Fill(int64_t{0}, dtype, Room{axis, room->capacity - shape[axis]}.ArrayOf(shape)));
    array = Assemble(longer, SideBySide(parts, longer, axis)).id();
  }
  const Value start = Slice({builder, array, dtype}, axis, 0, shape[axis]);
  builder.notes.grown[start.id()] = {array, room};
  return start;
}

}  // namespace

Piece Unwrap(Value x) {
  if (x.stage().primitive != Primitive::kView) return {x, Window::Dense(x.shape())};
  return {{x.builder(), *x.stage().source, x.dtype()}, x.stage().window};
}

Value Reshape(Value x, const Shape& shape) {
  if (shape == x.shape()) return x;
  if (const std::optional<Value> fill = AsFill(x, shape)) return *fill;
  Stage stage = Reading(Primitive::kReshape, x, shape, {});
  // Reshapes of reshapes would make finding a stage's memory take ever longer.
  stage.source = x.builder().program->Owner(x.id());
  return {x.builder(), std::move(stage), x.dtype()};
}

Value Squeeze(Value x, AxisSet axes) {
  Shape kept;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (!axes[axis]) kept.push_back(x.size(axis));
  }
  return Reshape(x, kept);
}

Value AlongAxis(Value list, size_t axis, size_t rank) {
  Shape shape(rank - axis, 1);
  shape.front() = list.elements();
  return Reshape(list, shape);
}

Value View(Value x, const Shape& shape, const Window& window) {
  if (const std::optional<Value> fill = AsFill(x, shape)) return *fill;
  if (NumElements(shape) == x.elements() && IsDense(window, shape)) return Reshape(x, shape);
  return {x.builder(), Reading(Primitive::kView, x, shape, window), x.dtype()};
}

Value Transpose(Value x, const Shape& order) {
  const auto [source, window] = Unwrap(x);
  return View(source, Permute(x.shape(), order), {Permute(window.strides, order), window.offset});
}

Value Slice(Value x, size_t axis, int64_t start, int64_t count, int64_t step) {
  auto [source, window] = Unwrap(x);
  Shape shape = x.shape();
  shape[axis] = count;
  window.offset += start * window.strides[axis];
  if (count > 1) window.strides[axis] *= step;
  return View(source, shape, window);
}

Value Flip(Value x, size_t axis) { return Slice(x, axis, x.size(axis) - 1, x.size(axis), -1); }

Value Expand(Value x, const Shape& shape) {
  const auto [source, window] = Unwrap(x);
  return View(source, shape, window.Broadcast(x.shape(), shape.size()));
}

Value SplitAxis(Value x, size_t axis, int64_t inner) {
  if (!x.builder().status.ok()) return Reshape(x, Shape(x.rank() + 1, 1));
  auto [source, window] = Unwrap(x);
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, shape[axis] / inner);
  shape[axis + 1] = inner;
  window.strides.insert(window.strides.begin() + axis, window.strides[axis] * inner);
  return View(source, shape, window);
}

Value Arrange(Value x, absl::string_view from, absl::string_view to) {
  if (!x.builder().status.ok()) return Reshape(x, Shape(to.size(), 1));
  const auto [source, given] = Unwrap(x);
  Shape shape;
  Window window{.offset = given.offset};
  for (char letter : to) {
    const size_t axis = from.find(letter);
    shape.push_back(axis < from.size() ? x.size(axis) : 1);
    window.strides.push_back(axis < from.size() ? given.strides[axis] : 0);
  }
  return View(source, shape, window);
}

Value Assemble(const Shape& shape, const std::vector<Piece>& pieces) {
  const Value like = pieces.front().value;
  if (!like.builder().Allows(shape) || NumElements(shape) == 0) {
    return like.builder().Fill(int64_t{0}, like.dtype(), shape);
  }
  std::vector<Piece> solid = pieces;
  std::erase_if(solid, [](const Piece& piece) { return piece.value.elements() == 0; });
  if (solid.size() == 1 && IsDense(solid[0].window, solid[0].value.shape())) {
    return Reshape(solid[0].value, shape);
  }
  const bool is_wide = std::ranges::any_of(
      solid, [](const Piece& piece) { return piece.value.stage().dtype != piece.value.dtype(); });
  Stage stage{{Primitive::kAssemble, is_wide ? Working(like.dtype()) : like.dtype()}, shape};
  for (const auto& [value, window] : solid)
    stage.pieces.push_back({value.HeldAs(stage.dtype), window});
  return {like.builder(), std::move(stage), like.dtype()};
}

Piece At(const Shape& corner, const Shape& shape, Value value) {
  Window window = Window::Dense(shape);
  window.offset =
      std::inner_product(corner.begin(), corner.end(), window.strides.begin(), int64_t{0});
  return {value, window};
}

Value Concat(const std::vector<Value>& parts, size_t axis) {
  Shape shape = parts.front().shape();
  shape[axis] = 0;
  for (Value part : parts) shape[axis] += part.size(axis);
  if (!parts.front().builder().Allows(shape)) return *AsFill(parts.front(), shape);
  if (IsGrowable(parts.front()) && NumElements(shape) > 0) return Grown(parts, shape, axis);
  return Assemble(shape, SideBySide(parts, shape, axis));
}

bool IsGrowable(Value x) { return x.builder().notes.growable.contains(x.id()); }

Value Stored(Value x) {
  if (x.stage().primitive == Primitive::kScalar || x.elements() <= 1) return x;
  return {x.builder(), Reading(Primitive::kView, x, x.shape(), Window::Dense(x.shape())),
          x.dtype()};
}

Value AsIndex(Value index) {
  return Cast(index.dtype() == DType::kUint64 ? Min(index, INT64_MAX) : index, DType::kInt64);
}

Value CheckIndex(Value index, int64_t size) {
  index.builder().Require(size > 0 || index.elements() == 0,
                          "no index is in range for an axis of size 0");
  // A uint64 stays one until it is checked, so that a fault can name it.
  const Value wide = index.dtype() == DType::kUint64 ? index : Cast(index, DType::kInt64);
  return Cast(Apply(Primitive::kCheckIndex, {wide, size, index.builder().node}), DType::kInt64);
}

Value Gather(Value x, const Shape& shape, const Window& window, Value displacement) {
  if (!x.builder().Allows(shape) || NumElements(shape) == 0) {
    x.builder().program->checks.push_back(displacement.id());
    return *AsFill(x, shape);
  }
  Stage stage = Reading(Primitive::kGather, x, shape, window);
  stage.operands = {displacement.id()};
  return {x.builder(), std::move(stage), x.dtype()};
}

Value GatherAlong(Value x, size_t axis, Value index) {
  Window window = Window::Dense(x.shape());
  const int64_t stride = std::exchange(window.strides[axis], 0);
  return Gather(x, index.shape(), window, index * stride);
}

Value Scatter(Value x, const Window& window, Value displacement, Value updates, size_t axis,
              Primitive combiner) {
  if (updates.elements() == 0) {
    x.builder().program->checks.push_back(displacement.id());
    return x;
  }
  const DType dtype = combiner == Primitive::kStore ? x.dtype() : Working(x.dtype());
  const Value base(x.builder(), x.HeldAs(dtype), dtype);
  Stage stage = Reading(Primitive::kScatter, base, x.shape(), window);
  stage.operands = {displacement.id(), updates.HeldAs(dtype)};
  stage.combiner = combiner;
  stage.axes.set(axis);
  return {x.builder(), std::move(stage), x.dtype()};
}

}  // namespace opkiln::dsl
