#include "kernels/jit/next_panel.h"

#include <bit>

namespace opkiln::jit {

void NextPanel::Part::FetchAt(Vec address) const {
  Builder& b = address.builder();
  Fetch(b, Offset(b.CreateIntToPtr(base.value(), b.getPtrTy()), address >> shift), Cache::kSecond);
}

NextPanel::NextPanel(const Panel& panel, Vec groups, int blocks)
    : block_stride_(panel.block_stride()) {
  const Vec one = groups.Int(1);
  const Vec per_block = Greatest(groups >> std::countr_zero<unsigned>(blocks), one);
  // The loop of a patch of one block is too short to hide a shift.
  shift_ = blocks > 1 ? groups.Int(63) - HighZeros(per_block) : groups.Int(0);
  const Vec right = panel.Field(offsetof(CubeArguments, right));
  const Vec next = panel.Field(offsetof(CubeArguments, next_right));
  groups_ = Select(next == right, groups.Int(0), groups.Int(blocks) << shift_);

  const Panel::Run first = panel.RunAt(groups.Int(0));
  const Panel::Run last = panel.RunAt(panel.Field(offsetof(CubeArguments, run_count)) - one);
  const Vec skipped = panel.InRight(first.before);
  address_ = right + skipped;
  next_address_ = next + skipped;
  part_bytes_ = (panel.InRight(last.before + last.end - last.begin) - skipped) >> shift_;
}

NextPanel::Part NextPanel::PartOf(Vec group) const {
  constexpr int64_t kSoonBytes = 512;
  const Vec block = group >> shift_;
  const Vec start =
      next_address_ + block * block_stride_ + (group - (block << shift_)) * part_bytes_;
  const Vec has_part = group < groups_;
  return {
      llvm::isa<llvm::Constant>(shift_.value()) ? shift_ : Select(has_part, shift_, group.Int(0)),
      Select(has_part, start - (address_ >> shift_), group.Int(kSoonBytes))};
}

}  // namespace opkiln::jit
