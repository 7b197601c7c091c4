#include "kernels/dsl/arithmetic.h"

#include <algorithm>

#include "kernels/dsl/clash.h"

namespace opkiln::dsl {
namespace {

Value FirstTensor(std::initializer_list<Term> operands) {
  return *std::ranges::find_if(operands, [](const Term& x) {
            return x.tensor.has_value();
          })->tensor;
}

// Says which two operands disagree, and gives a shape of the rank that they would have had.
Shape RefuseBroadcast(std::initializer_list<Term> operands) {
  Builder& builder = FirstTensor(operands).builder();
  Shape shape;
  for (const Term* b = operands.begin(); b != operands.end(); ++b) {
    if (!b->tensor) continue;
    for (const Term* a = operands.begin(); a != b; ++a) {
      if (!a->tensor) continue;
      if (const auto both = BroadcastShapes(a->tensor->shape(), b->tensor->shape()); !both.ok()) {
        Refuse(builder, ClashOfBroadcast(a->tensor->shape(), b->tensor->shape()),
               "cannot broadcast ", ToString(a->tensor->desc()), " with ",
               ToString(b->tensor->desc()), ": ", both.status().message());
      }
    }
    shape = builder.status.ok() ? *BroadcastShapes(shape, b->tensor->shape())
                                : PadToRank(shape, b->tensor->rank());
  }
  return shape;
}

Shape Broadcast(std::initializer_list<Term> operands) {
  Shape shape;
  for (const Term& x : operands) {
    if (!x.tensor) continue;
    const Shape& own = x.tensor->stage().shape;
    if (!x.tensor->builder().status.ok()) return RefuseBroadcast(operands);
    if (shape.empty()) {
      shape = own;
      continue;
    }
    if (shape.size() < own.size()) shape = PadToRank(std::move(shape), own.size());
    int64_t* size = shape.end() - own.size();
    for (int64_t other : own) {
      if (*size != other && *size != 1 && other != 1) return RefuseBroadcast(operands);
      if (*size == 1) *size = other;
      ++size;
    }
  }
  return shape;
}

int Held(const Term& x, DType dtype, Builder& builder) {
  return x.tensor ? x.tensor->HeldAs(dtype) : builder.Fill(x.number, dtype).id();
}

// Broadcasts as written first, so that a failure names the operands in their order.
Value ApplySwapped(Primitive primitive, Term a, Term b) {
  Broadcast({a, b});
  return Apply(primitive, {b, a});
}

}  // namespace

Value Apply(Primitive primitive, std::initializer_list<Term> operands) {
  const Value like = FirstTensor(operands);
  const bool is_logic = TraitsOf(primitive).dtypes.Contains(like.dtype()) && !IsFloat(like.dtype());
  const DType working = is_logic ? like.dtype() : Working(like.dtype());
  Stage stage{{primitive, Compares(primitive) ? DType::kBool : working}, Broadcast(operands)};
  for (const Term& x : operands) stage.operands.push_back(Held(x, working, like.builder()));
  return {like.builder(), std::move(stage), Compares(primitive) ? DType::kBool : like.dtype()};
}

Value operator~(Value x) {
  return x ^
         (IsSignedInt(x.dtype()) ? Number(int64_t{-1}) : IdentityOf(Primitive::kMin, x.dtype()));
}

Value operator>(Term a, Term b) { return ApplySwapped(Primitive::kLess, a, b); }
Value operator>=(Term a, Term b) { return ApplySwapped(Primitive::kLessEqual, a, b); }

Value Select(Value condition, Term a, Term b) {
  const Value like = FirstTensor({a, b});
  Builder& builder = like.builder();
  // Widening would quieten a signalling NaN.
  const bool agree = !a.tensor || !b.tensor || a.tensor->stage().dtype == b.tensor->stage().dtype;
  const DType dtype = agree ? like.stage().dtype : Working(like.dtype());
  Stage stage{{Primitive::kSelect,
               dtype,
               {condition.HeldAs(DType::kBool), Held(a, dtype, builder), Held(b, dtype, builder)}},
              Broadcast({condition, a, b})};
  return {builder, std::move(stage), like.dtype()};
}

Value Guarded(Value condition, Value x) {
  Stage stage{{Primitive::kGuard, x.stage().dtype, {condition.id(), x.id()}},
              Broadcast({condition, x})};
  return {x.builder(), std::move(stage), x.dtype()};
}

Value Fmod(Value a, Value b) {
  if (IsFloat(a.dtype())) return Apply(Primitive::kFmod, {a, b});
  return Select(Equal(b, 0), 0, a - a / b * b);
}

Value FloorMod(Value a, Value b) {
  const Value rest = Fmod(a, b);
  if (kUnsignedInts.Contains(a.dtype())) return rest;
  const Value zero = IsFloat(a.dtype()) ? CopySign(0, b) : rest;
  return Select(Equal(rest, 0), zero, Select((rest < 0) ^ (b < 0), rest + b, rest));
}

}  // namespace opkiln::dsl
