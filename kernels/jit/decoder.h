// Turns the codes of a right factor into its weights, in registers.
#pragma once

#include "kernels/jit/panel.h"

namespace opkiln::jit {

// A weight is (code - zero) * scale, rounded as DequantizeLinear rounds it. So a product has the
// bits that it would have with the floats written out.
class Decoder {
 public:
  // Gets how many bytes into the run of the left factor a term is, and its weights in each block.
  using Body = absl::FunctionRef<Carried(Vec in_left, const Carried& weights, Carried state)>;

  Decoder(Row& row, const Panel& panel);

  // Calls `body` for each term of a run, in so many blocks from the panel's block `first`. With
  // `unrolls`, its code is there once for each term of a word.
  Carried ForTerms(const Panel::Run& run, Vec first, int blocks, bool unrolls, const Carried& state,
                   Body body) const;

 private:
  // Where the scales or the zeros of a block of columns start.
  llvm::Value* StartOf(int id, Vec block) const;
  Vec LoadParameter(int id, llvm::Value* start, Vec term) const;
  // The codes in the bits from `shift` on, as floats, less any constant zero.
  Vec Steps(Vec words, Vec shift) const;
  // The same for the code at a constant place, if they are unsigned.
  Vec StepsAt(Vec words, int place) const;
  void FetchNext(absl::Span<llvm::Value* const> words, absl::Span<llvm::Value* const> scales,
                 Vec term, Vec to_next, bool is_whole_panel) const;

  Row& row_;
  const Panel& panel_;
  const Codes codes_;
  const int scales_;
  const std::optional<int> zeros_;
};

}  // namespace opkiln::jit
