#include <cmath>

#include "kernels/jit/loops.h"
#include "kernels/jit/primitives.h"

namespace opkiln::jit {
namespace {

Vec WidenHalf(Vec x) {
  Builder& b = x.builder();
  if (x.dtype() == DType::kBfloat16) {
    return (x.As(DType::kUint16).To(DType::kUint32) << 16).As(DType::kFloat32);
  }
  llvm::Value* half =
      b.CreateBitCast(x.value(), x.value()->getType()->getWithNewType(b.getHalfTy()));
  return {b, b.CreateFPExt(half, x.TypeAs(DType::kFloat32)), DType::kFloat32};
}

Vec NarrowToFloat16(Vec x) {
  Builder& b = x.builder();
  llvm::Value* half = nullptr;
  if (const auto* step = llvm::dyn_cast<llvm::BinaryOperator>(x.value())) {
    if (const auto halves =
            BeforeWidening(x.With(step->getOperand(0)), x.With(step->getOperand(1)))) {
      half = b.CreateBinOp(step->getOpcode(), halves->first.value(), halves->second.value());
    }
  }
  if (half == nullptr)
    half = b.CreateFPTrunc(x.value(), x.value()->getType()->getWithNewType(b.getHalfTy()));
  return {b, b.CreateBitCast(half, x.TypeAs(DType::kFloat16)), DType::kFloat16};
}

Vec RoundToBfloat16(Vec x) {
  const Vec bits = x.As(DType::kUint32);
  const Vec nearest_even = bits + bits.Int(0x7fff) + ((bits >> 16) & bits.Int(1));
  const Vec rounded = Select(x.IsNaN(), bits.Int(0x7fc00000), nearest_even);
  return (rounded >> 16).To(DType::kUint16).As(DType::kBfloat16);
}

// The machine's own instruction, where there is one, flushes subnormals and keeps a NaN's payload.
// So a vector that has either takes integer arithmetic.
Vec NarrowToBfloat16(Vec x) {
  Builder& b = x.builder();
  if (x.lanes() < 32 || !HasMultiplier(b.isa, Multiplier::kPairs)) return RoundToBfloat16(x);
  constexpr int kNanOrSubnormal = 0b1010'0001;
  Vec is_rare;
  for (int first = 0; first < x.lanes(); first += 16) {
    const Vec found(b,
                    b.CreateIntrinsic(llvm::Intrinsic::x86_avx512_fpclass_ps_512, {},
                                      {x.Part(first, 16).value(), b.getInt32(kNanOrSubnormal)}),
                    DType::kBool);
    is_rare = is_rare ? is_rare | found : found;
  }
  const auto convert = [&](int first) {
    llvm::Value* halves =
        b.CreateIntrinsic(llvm::Intrinsic::x86_avx512bf16_cvtne2ps2bf16_512, {},
                          {x.Part(first + 16, 16).value(), x.Part(first, 16).value()});
    return Vec(b, b.CreateBitCast(halves, llvm::FixedVectorType::get(b.getInt16Ty(), 32)),
               DType::kBfloat16);
  };
  return Unless(
      Any(is_rare), [&] { return InParts(x.lanes(), 32, convert); },
      [&] { return RoundToBfloat16(x); });
}

// Rounds to float32 by truncating, and sets the last bit if that lost anything. Rounding such a
// value again to fewer digits gives what rounding the original would.
Vec RoundToOdd(Vec x) {
  if (Holds(DType::kFloat32, x.dtype())) return x.To(DType::kFloat32);
  if (!Holds(DType::kFloat64, x.dtype())) {
    // The same idea makes a 64-bit integer fit float64.
    const Vec low = x.Int(0x7ff);
    const Vec sticky = (x | ((x & low) + low)) & x.Int(~uint64_t{0x7ff});
    const Vec fits = Magnitude(x.To(DType::kFloat64));
    x = Select(fits < fits.Real(0x1p53), x, sticky);
  }
  x = x.To(DType::kFloat64);
  const Vec nearest = x.To(DType::kFloat32);
  const Vec magnitude = Magnitude(x);
  const Vec rounded = Magnitude(nearest.To(DType::kFloat64));
  const Vec truncated = nearest.Bits() - (rounded > magnitude).To(DType::kInt32);
  return (truncated | (rounded != magnitude).To(DType::kInt32)).As(DType::kFloat32);
}

Vec Saturate(Vec x, DType to) {
  const bool is_signed = IsSignedInt(to);
  const int digits = 8 * SizeOf(to) - (is_signed ? 1 : 0);
  const double limit = std::ldexp(1, digits);
  // Greatest gives its second operand for a NaN.
  const Vec bounded = is_signed ? Greatest(Select(x.IsNaN(), x.Real(0), x), x.Real(-limit))
                                : Greatest(x, x.Real(0));
  if (SizeOf(to) < 4) return Least(bounded, x.Real(limit - 1)).To(DType::kInt32).To(to);
  // The greatest integer may be no float, so the top is chosen after converting.
  const Vec converted = bounded.To(to);
  return Select(x >= x.Real(limit), converted.Int(UINT64_MAX >> (64 - digits)), converted);
}

}  // namespace

std::optional<std::pair<Vec, Vec>> BeforeWidening(Vec a, Vec b) {
  if (!HasFloat16(a.builder().isa)) return std::nullopt;
  for (Vec* x : {&a, &b}) {
    const auto* widened = llvm::dyn_cast<llvm::FPExtInst>(x->value());
    if (widened == nullptr || !widened->getSrcTy()->getScalarType()->isHalfTy())
      return std::nullopt;
    *x = x->With(widened->getOperand(0));
  }
  return std::pair(a, b);
}

Vec EmitCast(Vec x, DType to) {
  if (x.dtype() == to) return x;
  if (kHalfFloats.Contains(x.dtype())) return EmitCast(WidenHalf(x), to);
  if (to == DType::kBool) return x != (IsFloat(x.dtype()) ? x.Real(0) : x.Int(0));
  if (to == DType::kFloat16) return NarrowToFloat16(RoundToOdd(x));
  if (to == DType::kBfloat16) return NarrowToBfloat16(RoundToOdd(x));
  return IsFloat(x.dtype()) && !IsFloat(to) ? Saturate(x, to) : x.To(to);
}

}  // namespace opkiln::jit
