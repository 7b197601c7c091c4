#include "kernels/dsl/quantised.h"

#include <bit>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/contraction.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/sweeps.h"

namespace opkiln::dsl {
namespace {

// The axis of a view that walks the whole of this axis of its source.
std::optional<size_t> AxisThatWalks(const Shape& source, size_t axis, const Shape& shape,
                                    const Window& window) {
  const int64_t stride = Window::Dense(source).strides[axis];
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == source[axis] && window.strides[i] == stride) return i;
  }
  return std::nullopt;
}

// A scale or a zero of codes of shape `source`, over the axes of a permutation of those codes.
std::optional<Value> BesideView(Value parameter, const Shape& source, const Shape& shape,
                                const Window& window) {
  if (parameter.elements() == 1) return Reshape(parameter, {});
  if (window.offset != 0 || NumElements(shape) != NumElements(source)) return std::nullopt;
  const Shape sizes = PadToRank(parameter.shape(), source.size());
  Shape extents(shape.size(), 1);
  Window own{Shape(shape.size())};
  for (size_t axis = 0; axis < source.size(); ++axis) {
    if (source[axis] == 1) continue;
    const std::optional<size_t> walker = AxisThatWalks(source, axis, shape, window);
    if (!walker) return std::nullopt;
    extents[*walker] = sizes[axis];
    own.strides[*walker] = Window::Dense(sizes).strides[axis];
  }
  return View(parameter, extents, own);
}

}  // namespace

bool Quantised::IsUniformAlong(AxisSet axes) const {
  const auto is_uniform = [&](Value parameter) {
    const Shape sizes = PadToRank(parameter.shape(), codes.rank());
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (axes[i] && sizes[i] > 1) return false;
    }
    return true;
  };
  return is_uniform(scale) && (!zero || is_uniform(*zero));
}

// Unlike a repetition of each value, a gather joins the kernel that reads it.
Value Repeated(Value x, const Shape& shape, size_t axis, int64_t block) {
  if (block == 1 || x.rank() == 0) return x;
  const Value place = x.builder().Iota(shape, axis);
  const bool shifts = std::has_single_bit<uint64_t>(block);
  const Value index =
      shifts ? Apply(Primitive::kShiftRight, {place, std::countr_zero<uint64_t>(block)})
             : place / block;
  Window window = Window::Dense(x.shape());
  const int64_t stride = std::exchange(window.strides[axis], 0);
  return Gather(x, shape, window, index * stride);
}

Value Dequantise(const Quantised& x, DType real) {
  const auto spread = [&](Value parameter) {
    return Cast(Repeated(parameter, x.codes.shape(), x.axis, x.block), real);
  };
  const Value steps = x.zero ? Cast(x.codes, real) - spread(*x.zero) : Cast(x.codes, real);
  const Value floats = steps * spread(x.scale);
  Builder& builder = floats.builder();
  if (builder.status.ok() && real == DType::kFloat32 && kBytes.Contains(x.codes.dtype())) {
    builder.notes.dequantised[floats.id()] = {x.codes.id(), x.scale.id(),
                                              x.zero ? std::optional(x.zero->id()) : std::nullopt,
                                              x.axis, x.block};
  }
  return floats;
}

std::optional<Quantised> QuantisedOf(Value x, bool is_rounded) {
  Builder& builder = x.builder();
  if (builder.notes.dequantised.empty() || !builder.target.is_host || !builder.status.ok())
    return std::nullopt;
  const std::vector<Stage>& stages = builder.program->stages;
  const Piece piece = Unwrap(x);
  int floats = builder.program->Owner(piece.value.id());
  if (is_rounded && stages[floats].primitive == Primitive::kCast &&
      kHalfFloats.Contains(stages[floats].dtype)) {
    floats = stages[floats].operands[0];
  }
  const Notes::Dequantised* found = NoteOf(builder.notes.dequantised, floats);
  if (found == nullptr) return std::nullopt;

  const Notes::Dequantised note = *found;
  const Shape source = stages[floats].shape;
  const auto value_of = [&](int id) { return Value(builder, id, stages[id].dtype); };
  const auto beside = [&](int id) {
    return BesideView(value_of(id), source, x.shape(), piece.window);
  };
  const std::optional<Value> scale = beside(note.scale);
  const std::optional<Value> zero = note.zero ? beside(*note.zero) : std::nullopt;
  if (!scale || (note.zero && !zero)) return std::nullopt;
  Quantised result{View(value_of(note.codes), x.shape(), piece.window), *scale, zero};
  if (note.block > 1 && scale->rank() > 0) {
    result.axis = *AxisThatWalks(source, note.axis, x.shape(), piece.window);
    result.block = note.block;
  }
  return result;
}

Shifted AsBytesOf(DType dtype, Value x, std::optional<Value> zero) {
  Builder& builder = x.builder();
  if (zero) {
    builder.Require(zero->dtype() == x.dtype(), "the zero point of ", ToString(x.desc()),
                    " must have its dtype, not ", Name(zero->dtype()));
    zero = Cast(*zero, DType::kInt32);
  }
  if (x.dtype() != dtype) {
    const int64_t shift = dtype == DType::kUint8 ? 128 : -128;
    x = Bitcast(Bitcast(x, DType::kUint8) ^ 0x80, dtype);
    zero = zero ? *zero + shift : builder.Fill(shift, DType::kInt32);
  }
  // Symmetric weights, and activations after Relu, then cost no correction.
  if (zero && KnownValue(*zero) == 0) zero.reset();
  return {x, zero};
}

bool CanMultiplyAsIntegers(const Quantised& a, const Quantised& b, int64_t terms) {
  const auto suits = [](const Quantised& x) {
    const Builder& builder = x.codes.builder();
    // Codes of fewer bits are decoded as they are multiplied, and never widened to bytes.
    const bool is_narrow =
        builder.notes.bit_fields.contains(builder.program->Owner(Unwrap(x.codes).value.id()));
    const bool has_whole_zero = !x.zero || x.zero->dtype() == x.codes.dtype();
    return !is_narrow && has_whole_zero &&
           (x.block == 1 || x.IsUniformAlong(AxisSet().set(x.axis)));
  };
  return a.codes.builder().target.leeway.reorders && terms <= INT32_MAX / (255 * 255) && suits(a) &&
         suits(b);
}

// Σ (a − p)(b − q) = Σ ab − q Σ a − p Σ (b − q)
Value ContractShifted(const Shifted& a, const Shifted& b, AxisSet axes) {
  const auto sum_of = [&](Value x) { return Squeeze(ReduceSum(x, axes), axes); };
  const auto without_terms = [&](Value zero) {
    return Squeeze(Reshape(zero, PadToRank(zero.shape(), a.bytes.rank())), axes);
  };
  Value y = Contract(a.bytes, b.bytes, axes);
  if (b.zero) y = y - without_terms(*b.zero) * sum_of(Cast(a.bytes, DType::kInt32));
  if (!a.zero) return y;
  const Value wide = Cast(b.bytes, DType::kInt32);
  return y - without_terms(*a.zero) * sum_of(b.zero ? wide - *b.zero : wide);
}

}  // namespace opkiln::dsl
