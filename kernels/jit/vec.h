// LLVM values with operators, so that vector math reads like its formula.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "kernels/jit/isa.h"
#include "kernels/tensor/dtype.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicsX86.h"

namespace opkiln::jit {

struct Builder : llvm::IRBuilder<> {
  Builder(llvm::BasicBlock* block, Isa target) : IRBuilder(block), isa(target) {}

  Isa isa;
  // Whether the code will seldom run, so that it should rather be short than quick.
  bool is_seldom_run = false;
  // Whether LLVM must keep each load as it is, and neither repeat it nor fold it into another step.
  bool loads_once = false;
  // Set if each turn of a loop is a checkpoint: the routine's Preemption, and what a turn costs.
  llvm::Value* preemption = nullptr;
  int64_t turn_cost = 0;
};

// The register type of one element: i1 for bool, and i16 for the 16-bit floats, which are only
// moved and converted.
inline llvm::Type* ElementType(Builder& b, DType dtype) {
  if (dtype == DType::kBool) return b.getInt1Ty();
  if (dtype == DType::kFloat32) return b.getFloatTy();
  if (dtype == DType::kFloat64) return b.getDoubleTy();
  return b.getIntNTy(8 * SizeOf(dtype));
}

// A vector or a scalar. Its dtype picks each instruction. No fast-math flag is ever set, so LLVM
// neither reorders nor contracts, and every instruction set gives the same bits.
class Vec {
 public:
  Vec() = default;
  Vec(Builder& builder, llvm::Value* value, DType dtype)
      : builder_(&builder), value_(value), dtype_(dtype) {}

  // Whether it is set.
  explicit operator bool() const { return value_ != nullptr; }
  Builder& builder() const { return *builder_; }
  llvm::Value* value() const { return value_; }
  DType dtype() const { return dtype_; }
  // 1 for a scalar.
  int lanes() const {
    const auto* type = llvm::dyn_cast<llvm::FixedVectorType>(value_->getType());
    return type != nullptr ? static_cast<int>(type->getNumElements()) : 1;
  }
  // Its type, with another element.
  llvm::Type* TypeAs(DType dtype) const {
    return value_->getType()->getWithNewType(ElementType(*builder_, dtype));
  }

  // Values of the same dtype and lanes.
  Vec With(llvm::Value* value) const { return {*builder_, value, dtype_}; }
  Vec Real(double number) const { return With(llvm::ConstantFP::get(value_->getType(), number)); }
  Vec Int(uint64_t bits) const { return With(llvm::ConstantInt::get(value_->getType(), bits)); }
  Vec Call(llvm::Intrinsic::ID id, std::initializer_list<llvm::Value*> others = {}) const {
    llvm::SmallVector<llvm::Value*, 3> arguments{value_};
    arguments.append(others);
    return With(builder_->CreateIntrinsic(id, {value_->getType()}, arguments));
  }

  template <typename Index>
  Vec Lane(Index lane) const {
    if (!value_->getType()->isVectorTy()) return *this;
    return With(builder_->CreateExtractElement(value_, lane));
  }
  // Picks lanes of this vector and then `next`, by their number.
  Vec Shuffle(Vec next, llvm::ArrayRef<int> picks) const {
    return With(builder_->CreateShuffleVector(value_, next.value_, picks));
  }

  // So many lanes from `first` on.
  Vec Part(int first, int count) const {
    if (count == lanes()) return *this;
    return Shuffle(*this, llvm::createSequentialMask(first, count, 0));
  }

  // The same bits as another dtype.
  Vec As(DType dtype) const {
    return {*builder_, builder_->CreateBitCast(value_, TypeAs(dtype)), dtype};
  }
  // A float's bits, as a signed integer.
  Vec Bits() const { return As(SignedOfSize(dtype_)); }
  // The machine's own conversion, which is undefined from a float out of an integer's range.
  Vec To(DType dtype) const {
    const auto op = llvm::CastInst::getCastOpcode(value_, IsSignedInt(dtype_), TypeAs(dtype),
                                                  IsSignedInt(dtype));
    return {*builder_, builder_->CreateCast(op, value_, TypeAs(dtype)), dtype};
  }

  Vec operator+(Vec b) const { return Binary(Op::FAdd, Op::Add, Op::Add, b); }
  Vec operator-(Vec b) const { return Binary(Op::FSub, Op::Sub, Op::Sub, b); }
  Vec operator*(Vec b) const { return Binary(Op::FMul, Op::Mul, Op::Mul, b); }
  Vec operator/(Vec b) const { return Binary(Op::FDiv, Op::SDiv, Op::UDiv, b); }
  Vec operator+(double b) const { return *this + Real(b); }
  Vec operator-(double b) const { return *this - Real(b); }
  Vec operator*(double b) const { return *this * Real(b); }
  Vec operator-() const {
    return With(IsFloat(dtype_) ? builder_->CreateFNeg(value_) : builder_->CreateNeg(value_));
  }

  Vec operator&(Vec b) const { return With(builder_->CreateAnd(value_, b.value_)); }
  Vec operator|(Vec b) const { return With(builder_->CreateOr(value_, b.value_)); }
  Vec operator^(Vec b) const { return With(builder_->CreateXor(value_, b.value_)); }
  Vec operator~() const { return With(builder_->CreateNot(value_)); }
  Vec operator<<(Vec bits) const { return With(builder_->CreateShl(value_, bits.value_)); }
  Vec operator>>(Vec bits) const { return Binary(Op::LShr, Op::AShr, Op::LShr, bits); }
  Vec operator<<(int bits) const { return *this << Int(bits); }
  Vec operator>>(int bits) const { return *this >> Int(bits); }

  // As in C++, only != is true of a NaN.
  Vec operator<(Vec b) const { return Compare(Cmp::FCMP_OLT, Cmp::ICMP_SLT, Cmp::ICMP_ULT, b); }
  Vec operator>(Vec b) const { return Compare(Cmp::FCMP_OGT, Cmp::ICMP_SGT, Cmp::ICMP_UGT, b); }
  Vec operator>=(Vec b) const { return Compare(Cmp::FCMP_OGE, Cmp::ICMP_SGE, Cmp::ICMP_UGE, b); }
  Vec operator==(Vec b) const { return Compare(Cmp::FCMP_OEQ, Cmp::ICMP_EQ, Cmp::ICMP_EQ, b); }
  Vec operator!=(Vec b) const { return Compare(Cmp::FCMP_UNE, Cmp::ICMP_NE, Cmp::ICMP_NE, b); }
  Vec operator<(double b) const { return *this < Real(b); }
  Vec operator>(double b) const { return *this > Real(b); }
  Vec IsNaN() const { return {*builder_, builder_->CreateFCmpUNO(value_, value_), DType::kBool}; }

 private:
  using Op = llvm::Instruction;
  using Cmp = llvm::CmpInst;

  template <typename T>
  T Pick(T for_float, T for_signed, T for_unsigned) const {
    if (IsFloat(dtype_)) return for_float;
    return IsSignedInt(dtype_) ? for_signed : for_unsigned;
  }
  Vec Binary(Op::BinaryOps f, Op::BinaryOps s, Op::BinaryOps u, Vec b) const {
    return With(builder_->CreateBinOp(Pick(f, s, u), value_, b.value_));
  }
  Vec Compare(Cmp::Predicate f, Cmp::Predicate s, Cmp::Predicate u, Vec b) const {
    return {*builder_, builder_->CreateCmp(Pick(f, s, u), value_, b.value_), DType::kBool};
  }

  Builder* builder_ = nullptr;
  llvm::Value* value_ = nullptr;
  DType dtype_ = DType::kBool;
};

inline Vec Select(Vec condition, Vec a, Vec b) {
  // LLVM would turn `a > b ? a : b` into NEON's fmaxnm, which gives NaN where that gives `b` if `a`
  // is a signalling NaN. It does not see the pattern in integers.
  if (a.builder().isa == Isa::kNeon && IsFloat(a.dtype())) {
    return Select(condition, a.Bits(), b.Bits()).As(a.dtype());
  }
  return a.With(a.builder().CreateSelect(condition.value(), a.value(), b.value()));
}

inline Vec Fma(Vec a, Vec b, Vec c) { return a.Call(llvm::Intrinsic::fma, {b.value(), c.value()}); }

inline Vec Magnitude(Vec x) { return x.Call(llvm::Intrinsic::fabs); }
inline Vec CopySign(Vec x, Vec sign) { return x.Call(llvm::Intrinsic::copysign, {sign.value()}); }
inline Vec Rint(Vec x) { return x.Call(llvm::Intrinsic::roundeven); }
inline Vec Trunc(Vec x) { return x.Call(llvm::Intrinsic::trunc); }
inline Vec Sqrt(Vec x) { return x.Call(llvm::Intrinsic::sqrt); }
inline Vec IsOdd(Vec x) { return (x & x.Int(1)) != x.Int(0); }

// Joins what `part` gives for each `count` of so many lanes, from the number of its first. An
// instruction that only one machine has needs this, since LLVM does not split its vectors.
template <typename Part>
Vec InParts(int lanes, int count, Part part) {
  llvm::SmallVector<llvm::Value*> parts;
  Vec last;
  for (int first = 0; first < lanes; first += count) parts.push_back((last = part(first)).value());
  return parts.size() == 1 ? last : last.With(llvm::concatenateVectors(last.builder(), parts));
}

inline bool HasScale(Vec x) {
  return x.builder().isa == Isa::kAvx512 && x.dtype() == DType::kFloat32 && x.lanes() >= 16;
}

inline Vec Scale(Vec x, Vec n, Vec vanishes) {
  Builder& b = x.builder();
  constexpr int kCurrentRounding = 4;
  const Vec stays = ~vanishes;
  return InParts(x.lanes(), 16, [&](int first) {
    const Vec part = x.Part(first, 16);
    llvm::Value* mask = b.CreateBitCast(stays.Part(first, 16).value(), b.getInt16Ty());
    return x.With(b.CreateIntrinsic(llvm::Intrinsic::x86_avx512_mask_scalef_ps_512, {},
                                    {part.value(), n.Part(first, 16).value(), part.Real(0).value(),
                                     mask, b.getInt32(kCurrentRounding)}));
  });
}

inline Vec Splat(Vec scalar, int lanes) {
  if (lanes == 1) return scalar;
  return scalar.With(scalar.builder().CreateVectorSplat(lanes, scalar.value()));
}

// Each lane's own number, in the type of `like`.
inline Vec LaneNumbers(Vec like) {
  if (like.lanes() == 1) return like.Int(0);
  return like.With(like.builder().CreateStepVector(like.value()->getType()));
}

// A bit for each lane of a condition, in one int64.
inline Vec LaneBits(Vec condition) {
  Builder& b = condition.builder();
  llvm::Value* bits = b.CreateBitCast(condition.value(), b.getIntNTy(condition.lanes()));
  return {b, b.CreateZExt(bits, b.getInt64Ty()), DType::kInt64};
}

inline Vec Any(Vec condition) {
  const Vec bits = LaneBits(condition);
  return bits != bits.Int(0);
}

// These count the zeros below the lowest set bit, and above the highest.
inline Vec LowZeros(Vec x) { return x.Call(llvm::Intrinsic::cttz, {x.builder().getFalse()}); }
inline Vec HighZeros(Vec x) { return x.Call(llvm::Intrinsic::ctlz, {x.builder().getFalse()}); }

// One instruction each on x86. Where they tie, or either is NaN, they give `b`.
inline Vec Greatest(Vec a, Vec b) { return Select(a > b, a, b); }
inline Vec Least(Vec a, Vec b) { return Select(a < b, a, b); }

}  // namespace opkiln::jit
