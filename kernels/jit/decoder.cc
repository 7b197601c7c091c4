#include "kernels/jit/decoder.h"

#include <llvm/IR/IntrinsicsX86.h>

#include <bit>

#include "kernels/jit/primitives.h"

namespace opkiln::jit {

Decoder::Decoder(Row& row, const Panel& panel)
    : row_(row),
      panel_(panel),
      codes_(*row.routine().cube.codes),
      scales_(*row.routine().Find(Extra::kScales)),
      zeros_(row.routine().Find(Extra::kZeros)) {}

llvm::Value* Decoder::StartOf(int id, Vec block) const {
  llvm::Value* start = row_.Pointer(panel_.AddressesOf(row_.Index(0)),
                                    row_.routine().exprs[id].slot * sizeof(intptr_t));
  return Offset(
      start, (panel_.Field(offsetof(CubeArguments, block)) + block) * row_.operand(id).step_stride);
}

Vec Decoder::LoadParameter(int id, llvm::Value* start, Vec term) const {
  const Vec first =
      (term >> panel_.Field(offsetof(CubeArguments, scale_shift))) * term.Int(kCubeLanes);
  return EmitCast(Load(start, row_.routine().exprs[id].dtype, {first, kCubeLanes}, row_.isa()),
                  DType::kFloat32);
}

Vec Decoder::Steps(Vec words, Vec shift) const {
  Builder& b = words.builder();
  const int mask = (1 << codes_.bits) - 1;
  const int sign = codes_.is_signed ? 1 << (codes_.bits - 1) : 0;
  if (b.isa == Isa::kAvx512 && codes_.bits <= 4) {
    // One permutation looks each lane's lowest four bits up in a register.
    llvm::SmallVector<float> table;
    for (int bits = 0; bits < kCubeLanes; ++bits)
      table.push_back(static_cast<float>(((bits & mask) ^ sign) - sign - codes_.zero));
    return {b,
            b.CreateIntrinsic(
                llvm::Intrinsic::x86_avx512_permvar_sf_512, {},
                {llvm::ConstantDataVector::get(b.getContext(), table), (words >> shift).value()}),
            DType::kFloat32};
  }
  const int rest = 32 - codes_.bits;
  const Vec codes = codes_.is_signed ? (words << (words.Int(rest) - shift)) >> rest
                                     : (words >> shift) & words.Int(mask);
  return codes_.zero == 0 ? codes.To(DType::kFloat32) : codes.To(DType::kFloat32) - codes_.zero;
}

// A code stays where it is in its half of the word, under the exponent that makes its lowest bit
// a 1. That needs no shift and no conversion, which would compete with the multiplications for a
// port.
Vec Decoder::StepsAt(Vec words, int place) const {
  constexpr int kFractionBits = 23;
  constexpr int kBias = 127;
  const int shift = place * codes_.bits % 16;
  const Vec half = place * codes_.bits < 16 ? words : words >> 16;
  const Vec field = half & half.Int(((1 << codes_.bits) - 1) << shift);
  const Vec real =
      (field | half.Int((kBias + kFractionBits - shift) << kFractionBits)).As(DType::kFloat32);
  return real - ((1 << (kFractionBits - shift)) + codes_.zero);
}

// The blocks are too short for the processor to follow by itself. Those of a whole panel are
// neighbours, and come faster in the order of their addresses than in the order of their use.
void Decoder::FetchNext(absl::Span<llvm::Value* const> words, absl::Span<llvm::Value* const> scales,
                        Vec term, Vec to_next, bool is_whole_panel) const {
  Builder& b = term.builder();
  const Vec of_scales = row_.operand(scales_).step_stride * row_.Index(kPanelColumns / kCubeLanes);
  const Vec in_words = term * term.Int(kCubeLanes * codes_.bits / 8);
  const Vec in_scales = term * term.Int(kCubeLanes * SizeOf(row_.routine().exprs[scales_].dtype)) >>
                        panel_.Field(offsetof(CubeArguments, scale_shift));
  const Vec count = term.Int(is_whole_panel ? words.size() : 1);
  for (size_t j = 0; j < words.size(); ++j) {
    const Vec line = term.Int(is_whole_panel ? j * kLineBytes : 0);
    Fetch(b, Offset(words[is_whole_panel ? 0 : j], in_words * count + to_next + line),
          Cache::kSecond);
    if (j == 0 || !is_whole_panel)
      Fetch(b, Offset(scales[j], in_scales * count + of_scales), Cache::kSecond);
  }
}

Carried Decoder::ForTerms(const Panel::Run& run, Vec first, int blocks, bool unrolls,
                          const Carried& state, Body body) const {
  constexpr int kTermBytes = sizeof(float);
  Builder& b = first.builder();
  const Vec right = panel_.Field(offsetof(CubeArguments, right));
  const Vec to_next = panel_.Field(offsetof(CubeArguments, next_right)) - right;
  llvm::SmallVector<llvm::Value*> words;
  llvm::SmallVector<llvm::Value*> scales;
  llvm::SmallVector<llvm::Value*> zeros;
  for (int j = 0; j < blocks; ++j) {
    const Vec block = first + row_.Index(j);
    words.push_back(
        b.CreateIntToPtr((right + block * panel_.block_stride()).value(), b.getPtrTy()));
    scales.push_back(StartOf(scales_, block));
    if (zeros_) zeros.push_back(StartOf(*zeros_, block));
  }
  const bool streams = blocks * kCubeLanes == kPanelColumns;

  const auto add_word = [&](Vec in_left, Carried of_word) {
    const Vec term = (in_left - run.begin + run.before) >> std::countr_zero<unsigned>(kTermBytes);
    const Vec in_block = term * term.Int(kCubeLanes * codes_.bits / 8);
    FetchNext(words, scales, term, to_next, streams);
    const auto add_term = [&](Vec place, Carried of_term) {
      const Vec shift =
          Splat(place.To(DType::kInt32) * place.To(DType::kInt32).Int(codes_.bits), kCubeLanes);
      Carried weights;
      for (int j = 0; j < blocks; ++j) {
        const Vec word = Load(Offset(words[j], in_block), DType::kInt32,
                              {row_.Index(0), kCubeLanes}, row_.isa());
        const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(place.value());
        Vec steps = constant != nullptr && !codes_.is_signed
                        ? StepsAt(word, static_cast<int>(constant->getSExtValue()))
                        : Steps(word, shift);
        if (zeros_) steps = steps - LoadParameter(*zeros_, zeros[j], term);
        const Vec weight = steps * LoadParameter(scales_, scales[j], term);
        weights.push_back(EmitCast(EmitCast(weight, codes_.dtype), DType::kFloat32));
      }
      return body(in_left + place * place.Int(kTermBytes), weights, std::move(of_term));
    };
    if (!unrolls)
      return Repeat(row_.Index(0), row_.Index(codes_.TermsInWord()), 1, of_word, add_term);
    for (int place = 0; place < codes_.TermsInWord(); ++place)
      of_word = add_term(row_.Index(place), std::move(of_word));
    return of_word;
  };
  return Repeat(run.begin, run.end, codes_.TermsInWord() * kTermBytes, state, add_word);
}

}  // namespace opkiln::jit
