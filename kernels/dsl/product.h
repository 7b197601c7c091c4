// Builds the stage of one contraction.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "kernels/dsl/contraction.h"
#include "kernels/dsl/masks.h"
#include "kernels/dsl/quantised.h"

namespace opkiln::dsl {

// One sum of products, whose factors are views with any strides. The Pack pass lays them out.
class Product {
 public:
  // A longer chain is cut into segments, whose sums are then added pairwise.
  static constexpr int64_t kLongestChain = 8192;

  // `a` and `b` broadcast to `shape`, of which `axes` are summed.
  Product(Value a, Value b, const Shape& shape, AxisSet axes);

  // `a` reaches into these margins.
  void SkipMargins(Margins margins, Value is_finite);
  void SkipMaskedTerms(const Reach& reach);
  // Reads the codes of `b`, which are rounded to `dtype`, in its place, if the cube can decode
  // them.
  void DecodeRight(const Quantised& b, DType dtype);
  // As Contraction::keeps_right.
  void DoNotKeepRight() { contraction_.keeps_right = false; }

  Value Sum(Chains chains = Chains::kBounded) &&;

 private:
  Builder& builder() const { return left_.source.builder(); }
  bool of_bytes() const { return left_.source.dtype() == DType::kUint8; }

  Factor FactorOf(Value x) const;
  // The factor whose blocks of columns are the first axis of `panels`.
  Factor InBlocks(Value panels, Shape term_strides) const;
  void DropSingleTerms();
  void ReadRightAsStored();
  Value SumInSegments() const;
  void ChooseColumns();

  const size_t rank_;
  const AxisSet axes_;
  Factor left_;
  Factor right_;
  std::vector<std::pair<Extra, Factor>> extras_;
  // Of the result.
  Shape shape_;
  Contraction contraction_;
};

}  // namespace opkiln::dsl
