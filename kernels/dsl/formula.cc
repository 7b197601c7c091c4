#include "kernels/dsl/formula.h"

#include <array>

#include "kernels/dsl/arithmetic.h"
#include "kernels/math/functions.h"

namespace opkiln::dsl {
namespace {

// A Value with the manners of a math::Vector.
class Symbol {
 public:
  Symbol() = default;
  // NOLINTNEXTLINE(google-explicit-constructor,misc-explicit-constructor)
  Symbol(Value value) : value_(value) {}

  Value operator*() const { return *value_; }
  DType dtype() const { return value_->dtype(); }
  Symbol Real(double number) const { return value_->builder().Fill(number, dtype()); }
  Symbol Int(int64_t number) const { return value_->builder().Fill(number, dtype()); }
  Symbol As(DType other) const { return Bitcast(**this, other); }
  Symbol Bits() const { return As(SignedOfSize(dtype())); }
  Symbol To(DType other) const { return Cast(**this, other); }
  Symbol IsNaN() const { return dsl::IsNaN(**this); }

  // An operand that is a Symbol or a number.
  struct Other : Term {
    using Term::Term;
    // NOLINTNEXTLINE(google-explicit-constructor,misc-explicit-constructor)
    Other(Symbol x) : Term(*x) {}
  };

  Symbol operator+(const Other& b) const { return With(Primitive::kAdd, b); }
  Symbol operator-(const Other& b) const { return With(Primitive::kSub, b); }
  Symbol operator*(const Other& b) const { return With(Primitive::kMul, b); }
  Symbol operator/(const Other& b) const { return With(Primitive::kDiv, b); }
  Symbol operator&(const Other& b) const { return With(Primitive::kAnd, b); }
  Symbol operator|(const Other& b) const { return With(Primitive::kOr, b); }
  Symbol operator^(const Other& b) const { return With(Primitive::kXor, b); }
  Symbol operator<<(int bits) const { return With(Primitive::kShiftLeft, bits); }
  Symbol operator>>(int bits) const { return With(Primitive::kShiftRight, bits); }
  Symbol operator<(const Other& b) const { return With(Primitive::kLess, b); }
  Symbol operator>(const Other& b) const { return Apply(Primitive::kLess, {b, **this}); }
  Symbol operator==(Symbol b) const { return With(Primitive::kEqual, b); }
  Symbol operator!=(Symbol b) const { return ~(*this == b); }
  Symbol operator-() const { return -**this; }
  Symbol operator~() const { return ~**this; }

 private:
  Symbol With(Primitive primitive, const Other& b) const { return Apply(primitive, {**this, b}); }

  std::optional<Value> value_;
};

Symbol Select(Symbol condition, Symbol a, Symbol b) { return dsl::Select(*condition, *a, *b); }
Symbol Fma(Symbol a, Symbol b, Symbol c) { return MulAdd(*a, *b, *c); }
Symbol Magnitude(Symbol x) { return Abs(*x); }
Symbol CopySign(Symbol x, Symbol sign) { return dsl::CopySign(*x, *sign); }
Symbol Rint(Symbol x) { return dsl::Rint(*x); }
Symbol Trunc(Symbol x) { return Apply(Primitive::kTrunc, {*x}); }
Symbol Sqrt(Symbol x) { return dsl::Sqrt(*x); }
Symbol IsOdd(Symbol x) { return (x & 1) != x.Int(0); }
Symbol Greatest(Symbol a, Symbol b) { return Apply(Primitive::kMaxNumber, {*b, *a}); }
Symbol Least(Symbol a, Symbol b) { return -Greatest(-a, -b); }
bool HasScale(Symbol /*x*/) { return false; }
Symbol Scale(Symbol x, Symbol /*n*/, Symbol /*vanishes*/) { return x; }

template <typename Quick, typename General>
Symbol QuickBelow(double /*limit*/, Symbol x, Quick /*quick*/, General general) {
  return general(x);
}

template <size_t kCount, typename Rare>
std::array<Symbol, kCount> ReplaceRare(Symbol is_rare, std::array<Symbol, kCount> usual,
                                       Rare rare) {
  const std::array<Symbol, kCount> others = rare();
  for (size_t i = 0; i < kCount; ++i) usual[i] = Select(is_rare, others[i], usual[i]);
  return usual;
}

}  // namespace

Formula Trace(absl::Span<const DType> operands, absl::FunctionRef<Value(Operands)> define) {
  Formula formula;
  Builder builder{&formula};
  std::vector<Value> values;
  values.reserve(operands.size());
  for (int slot = 0; slot < std::ssize(operands); ++slot) {
    values.emplace_back(builder, Stage{{Primitive::kLoad, operands[slot], {}, slot}},
                        operands[slot]);
  }
  const Value result = define(values);
  formula.outputs = {result.HeldAs(result.dtype())};
  return formula;
}

Value Expand(Primitive function, Operands operands) {
  return *math::Apply<Symbol>(function, operands.front(), operands.back());
}

}  // namespace opkiln::dsl
