#include "kernels/jit/products.h"

#include <array>

#include "llvm/Analysis/VectorUtils.h"

namespace opkiln::jit {
namespace {

// The same bits, in more lanes of a narrower dtype.
Vec Cut(Vec words, DType part) {
  Builder& b = words.builder();
  const int lanes = words.lanes() * SizeOf(words.dtype()) / SizeOf(part);
  auto* type = llvm::FixedVectorType::get(ElementType(b, part), lanes);
  return {b, b.CreateBitCast(words.value(), type), part};
}

// The even and the odd bytes of each lane, as 16-bit integers of the sign of `half`.
std::array<Vec, 2> SplitBytes(Vec words, DType half) {
  const Vec halves = Cut(words, half);
  return {(halves << 8) >> 8, halves >> 8};
}

// An x86 instruction that multiplies lanes and adds neighbours, for each register of the vectors.
Vec SumNeighbours(llvm::Intrinsic::ID id, Vec a, Vec b, DType sums) {
  Builder& builder = a.builder();
  const int count = TraitsOf(builder.isa).register_bytes / SizeOf(a.dtype());
  llvm::SmallVector<llvm::Value*> parts;
  for (int first = 0; first < a.lanes(); first += count) {
    const auto picks = llvm::createSequentialMask(first, count, 0);
    parts.push_back(builder.CreateIntrinsic(
        id, {}, {a.Shuffle(a, picks).value(), b.Shuffle(b, picks).value()}));
  }
  return {builder, parts.size() == 1 ? parts[0] : llvm::concatenateVectors(builder, parts), sums};
}

// The sum of the products of each lane's two 16-bit halves.
Vec SumHalfProducts(Vec a, Vec b) {
  const Isa isa = a.builder().isa;
  if (isa == Isa::kNeon) {
    const Vec products = a.To(DType::kInt32) * b.To(DType::kInt32);
    const auto every_other = [&](int first) {
      return products.Shuffle(products, llvm::createStrideMask(first, 2, a.lanes() / 2));
    };
    return every_other(0) + every_other(1);
  }
  const auto id = isa == Isa::kAvx2 ? llvm::Intrinsic::x86_avx2_pmadd_wd
                                    : llvm::Intrinsic::x86_avx512_pmaddw_d_512;
  return SumNeighbours(id, a, b, DType::kInt32);
}

// Of a word that is in every lane. Turning each 128 bits by one half does that on a port of the
// shuffles, where a rotation of each word would take turns from the multipliers.
Vec SwapHalves(Vec words) {
  constexpr int kGroup = 8;
  const Vec halves = Cut(words, DType::kUint16);
  llvm::SmallVector<int> picks;
  for (int i = 0; i < halves.lanes(); ++i) picks.push_back(i - i % kGroup + (i + 1) % kGroup);
  return halves.Shuffle(halves, picks);
}

}  // namespace

Vec AddByteProducts(Vec left, Vec right, Vec sum, bool are_short) {
  Builder& b = sum.builder();
  if (HasByteProducts(b.isa)) {
    return sum.With(b.CreateIntrinsic(llvm::Intrinsic::x86_avx512_vpdpbusd_512, {},
                                      {sum.value(), left.value(), right.value()}));
  }
  if (are_short && HasMultiplier(b.isa, Multiplier::kShortSums)) {
    const Vec pairs = SumNeighbours(llvm::Intrinsic::x86_avx2_pmadd_ub_sw, Cut(left, DType::kUint8),
                                    Cut(right, DType::kInt8), DType::kInt16);
    return sum + SumHalfProducts(pairs, pairs.Int(1));
  }
  const std::array lefts = SplitBytes(left, DType::kUint16);
  const std::array rights = SplitBytes(right, DType::kInt16);
  for (int i = 0; i < 2; ++i) sum = sum + SumHalfProducts(lefts[i].As(DType::kInt16), rights[i]);
  return sum;
}

Vec AddPairProducts(Vec left, Vec right, Vec sum, bool may_flush) {
  Builder& b = sum.builder();
  if (may_flush) {
    // The instruction takes the upper halves first.
    const Vec turned = SwapHalves(left);
    auto* type = llvm::FixedVectorType::get(b.getBFloatTy(), 2 * sum.lanes());
    return sum.With(b.CreateIntrinsic(llvm::Intrinsic::x86_avx512bf16_dpbf16ps_512, {},
                                      {sum.value(), b.CreateBitCast(turned.value(), type),
                                       b.CreateBitCast(right.value(), type)}));
  }
  return Fma(UpperHalf(left), LowerHalf(right), Fma(LowerHalf(left), UpperHalf(right), sum));
}

}  // namespace opkiln::jit
