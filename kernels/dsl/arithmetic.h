// Elementwise functions. Operands have one dtype, and broadcast by NumPy's rule.
#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>

#include "kernels/dsl/value.h"

namespace opkiln::dsl {

// An operand: a tensor, or a number that takes the dtype of the tensor beside it.
struct Term {
  // NOLINTBEGIN(google-explicit-constructor,misc-explicit-constructor): formulas mix the two.
  Term(Value x) : tensor(x) {}
  Term(double x) : number(x) {}
  Term(std::signed_integral auto x) : number(int64_t{x}) {}
  Term(Number x) : number(x) {}
  // NOLINTEND(google-explicit-constructor,misc-explicit-constructor)

  std::optional<Value> tensor;
  Number number;
};

// At least one operand is a tensor.
Value Apply(Primitive primitive, std::initializer_list<Term> operands);

inline Value operator-(Value x) { return Apply(Primitive::kNeg, {x}); }
inline Value operator+(Term a, Term b) { return Apply(Primitive::kAdd, {a, b}); }
inline Value operator-(Term a, Term b) { return Apply(Primitive::kSub, {a, b}); }
inline Value operator*(Term a, Term b) { return Apply(Primitive::kMul, {a, b}); }
inline Value operator/(Term a, Term b) { return Apply(Primitive::kDiv, {a, b}); }
inline Value operator&(Term a, Term b) { return Apply(Primitive::kAnd, {a, b}); }
inline Value operator|(Term a, Term b) { return Apply(Primitive::kOr, {a, b}); }
inline Value operator^(Term a, Term b) { return Apply(Primitive::kXor, {a, b}); }
// Of integers, or of bools.
Value operator~(Value x);

inline Value operator<(Term a, Term b) { return Apply(Primitive::kLess, {a, b}); }
inline Value operator<=(Term a, Term b) { return Apply(Primitive::kLessEqual, {a, b}); }
Value operator>(Term a, Term b);
Value operator>=(Term a, Term b);
inline Value Equal(Term a, Term b) { return Apply(Primitive::kEqual, {a, b}); }
inline Value IsNaN(Value x) { return ~Equal(x, x); }

// Keeps every bit of what it picks. At least one of `a` and `b` is a tensor.
Value Select(Value condition, Term a, Term b);

// `x`, but the run ends as a wrong guess unless the condition holds throughout. Only a plan that
// may guess has any.
Value Guarded(Value condition, Value x);

inline Value Max(Term a, Term b) { return Apply(Primitive::kMax, {a, b}); }
inline Value Min(Term a, Term b) { return Apply(Primitive::kMin, {a, b}); }
inline Value Clip(Value x, Term low, Term high) { return Min(Max(x, low), high); }
// a × b + c, rounded once.
inline Value MulAdd(Term a, Term b, Term c) { return Apply(Primitive::kMulAdd, {a, b, c}); }
inline Value CopySign(Term x, Term sign) { return Apply(Primitive::kCopySign, {x, sign}); }
inline Value Abs(Value x) { return Apply(Primitive::kAbs, {x}); }
inline Value Floor(Value x) { return Apply(Primitive::kFloor, {x}); }
inline Value Rint(Value x) { return Apply(Primitive::kRint, {x}); }
inline Value Sqrt(Value x) { return Apply(Primitive::kSqrt, {x}); }
inline Value Exp(Value x) { return Apply(Primitive::kExp, {x}); }
inline Value Expm1(Value x) { return Apply(Primitive::kExpm1, {x}); }
inline Value Log(Value x) { return Apply(Primitive::kLog, {x}); }
inline Value Log1p(Value x) { return Apply(Primitive::kLog1p, {x}); }

// The remainder with the sign of `a`, and with the sign of `b`. An integer's by 0 is 0.
Value Fmod(Value a, Value b);
Value FloorMod(Value a, Value b);

}  // namespace opkiln::dsl
