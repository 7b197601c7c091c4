// What the two schedules of a contraction share.
#pragma once

#include <bit>
#include <cstddef>

#include "kernels/ir/contraction.h"
#include "kernels/jit/row.h"

namespace opkiln::jit {

// The CubeArguments of one call, while its code is emitted.
class Panel {
 public:
  explicit Panel(Row& row);

  Vec Field(size_t offset) const { return row_.Field(arguments_, offset); }
  Vec Flag(size_t offset) const { return Field(offset) != row_.Index(0); }
  llvm::Value* Pointer(size_t offset) const { return row_.Pointer(arguments_, offset); }
  // A row's entry in the table of addresses.
  llvm::Value* AddressesOf(Vec row) const;
  // A TermRun of this call.
  struct Run {
    Vec begin;
    Vec end;
    Vec before;
  };
  Run RunAt(Vec number) const;
  // How far the right factor moves over so many bytes of the left one's terms.
  Vec InRight(Vec left_bytes) const;

  // Of the sums.
  DType dtype() const { return sum_.dtype; }
  // From one block of the right factor to the next.
  Vec block_stride() const { return row_.operand(sum_.operands[1]).step_stride; }
  // Whether the multiplier is exact for these factors. It is unset if that holds for all factors.
  Vec is_exact() const { return is_exact_; }

  // Starts fetching what the epilogue will read and write of one row, in the blocks from `column`.
  void FetchForEpilogue(Vec row, Vec column, int blocks, Cache cache) const;

  // The epilogue of up to `most_rows` rows, whose sums are at `sums`, from column `begin` to `end`.
  void Finish(llvm::Value* sums, Vec first_row, Vec most_rows, Vec begin, Vec end);

  // The same for whole blocks from `column`, whose sums are in registers, row by row.
  void Finish(const Carried& sums, Vec first_row, int blocks, Vec column);
  // Whether the epilogue is worth emitting for each of those.
  bool HasShortEpilogue() const;

 private:
  // Gives `body` what stores the results of some lanes of the row.
  using StoreResults = absl::FunctionRef<void(const Lanes&, Vec sums)>;
  void InRow(Vec row, absl::FunctionRef<void(StoreResults)> body);

  Row& row_;
  const Expr& sum_;
  llvm::Value* const arguments_;
  const Vec first_block_;
  Vec is_exact_;
};

inline Vec BlockOf(Vec column) { return column >> std::countr_zero<uint64_t>(kCubeLanes); }

}  // namespace opkiln::jit
