#include "kernels/dsl/packing.h"

#include <algorithm>
#include <optional>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/padding.h"
#include "kernels/dsl/sweeps.h"
#include "kernels/ir/routine.h"

namespace opkiln::dsl {
namespace {

// A right factor of up to this size stays in the cache however it is laid out.
constexpr int64_t kCachedBytes = int64_t{256} << 10;

Shape Joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The least biased exponent among the elements that are not zero, or one less, and at most 1's.
Value LeastExponent(Value bfloat16s) {
  const Value bits = Bitcast(Reshape(bfloat16s, {bfloat16s.elements()}), DType::kUint16);
  const Value least = Reshape(ReduceMin((bits & 0x7fff) - 1, AxisSet().set(0)), {});
  return Min(Apply(Primitive::kShiftRight, {least, 7}), 127);
}

// Every product is then a multiple of 2^-126, and so is every rounded sum of them.
Value NoSumIsSubnormal(Value a, Value b) {
  constexpr int kBias = 127;
  constexpr int kFractionBits = 7;
  return LeastExponent(a) + LeastExponent(b) >= 2 * (kBias + kFractionBits) - 126;
}

// Two products with bytes up to 255 then fit in an int16.
Value PairsFitInt16(Value weights) {
  constexpr int kLargest = 64;
  const Value bytes = Bitcast(Reshape(weights, {weights.elements()}), DType::kUint8);
  return Reshape(ReduceMax(bytes + kLargest, AxisSet().set(0)), {}) <= 2 * kLargest;
}

class Packer {
 public:
  Packer(const Contraction& logical, Factor left, Factor right, Shape shape,
         const PackingOptions& options)
      : left_(std::move(left)),
        right_(std::move(right)),
        shape_(std::move(shape)),
        terms_(logical.terms),
        margins_(logical.margins),
        options_(options) {}

  Value Contract() && {
    const DType dtype = of_bytes() ? DType::kInt32 : Working(left_.source.dtype());
    const Multiplier multiplier = ChooseMultiplier();
    // Whether the multiplier is exact for these values. If it is not, the code takes a slower way.
    std::optional<Value> is_exact;
    if (multiplier == Multiplier::kShortSums) is_exact = PairsFitInt16(right_.source);
    if (multiplier == Multiplier::kVectors || multiplier == Multiplier::kShortSums) {
      LayOutLeft(of_bytes() ? DType::kUint8 : dtype);
      LayOutRight();
    } else {
      if (!of_bytes()) is_exact = NoSumIsSubnormal(left_.source, right_.source);
      LayOutLeft(left_.source.dtype());
      PackWords(multiplier);
    }
    Stage stage{{Primitive::kContract, dtype}, shape_};
    stage.operands = {FirstTerms(left_, shape_), FirstTerms(right_, shape_)};
    if (is_exact) stage.operands.push_back(is_exact->id());
    stage.contraction = std::make_shared<Contraction>(Merged(multiplier));
    return {builder(), std::move(stage), dtype};
  }

 private:
  Builder& builder() const { return left_.source.builder(); }
  bool of_bytes() const { return left_.source.dtype() == DType::kUint8; }
  int64_t columns() const { return shape_.back(); }

  // The result's shape, with 1 where the factor is the same.
  Shape ExtentsOf(const Factor& factor) const {
    Shape extents = shape_;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (factor.first.strides[axis] == 0) extents[axis] = 1;
    }
    return extents;
  }

  void LayOutLeft(DType working) {
    const Shape shape = Joined(ExtentsOf(left_), terms_);
    const bool jumps = left_.term_strides.back() != 1;
    // A copy of windows that overlap would be many times their source.
    const bool overlaps = margins_ || NumElements(shape) > left_.source.elements();
    const bool gains = working != left_.source.dtype() || (jumps && columns() > kCubeLanes);
    if ((gains && !overlaps) || (jumps && of_bytes())) {
      const Window window{Joined(left_.first.strides, left_.term_strides), left_.first.offset};
      left_ = Dense(View(left_.source, shape, window), shape_.size());
    }
    left_.source = Cast(left_.source, working);
  }

  // The factor whose elements are those of `x` in order, with its terms from axis `begin` on.
  Factor Dense(Value x, size_t begin) const {
    Shape strides = Window::Dense(x.shape()).strides;
    const Shape term_strides(strides.begin() + begin, strides.begin() + begin + terms_.size());
    strides = Window{strides}.Broadcast(x.shape(), x.rank()).strides;
    strides.erase(strides.begin() + begin, strides.begin() + begin + terms_.size());
    return {x, {strides}, term_strides};
  }

  bool RightIsReadable() const {
    const Shape& strides = right_.term_strides;
    for (size_t axis = 1; axis < terms_.size(); ++axis) {
      if (strides[axis - 1] != strides[axis] * terms_[axis]) return false;
    }
    return !of_bytes() && (columns() == 1 || right_.first.strides.back() == 1);
  }

  // The axes along which the right factor changes, less its columns.
  Shape RightBatches() const {
    Shape outer = ExtentsOf(right_);
    outer.pop_back();
    return outer;
  }

  bool RightIsReadOnce() const {
    return NumElements(shape_) / columns() / NumElements(RightBatches()) <= kCubeRows;
  }

  // As [batches…, terms…, columns].
  Value PlainRight() const {
    Window window = right_.first;
    window.strides.insert(window.strides.end() - 1, right_.term_strides.begin(),
                          right_.term_strides.end());
    return View(right_.source, Joined(Joined(RightBatches(), terms_), {columns()}), window);
  }

  // A factor that few rows read, in one call only, is streamed as it is. Any other is worth
  // packing.
  void LayOutRight() {
    const bool is_read_once = RightIsReadOnce();
    const DType dtype = is_read_once ? right_.source.dtype() : Working(right_.source.dtype());
    const auto is_cached = [&](int64_t stride) {
      return std::abs(stride) <= kCachedBytes / NumElements(terms_) / SizeOf(dtype);
    };
    const bool lasts = options_.right_is_resident && columns() > kCubeLanes;
    if (!lasts && RightIsReadable() && dtype == right_.source.dtype() &&
        (is_read_once || is_cached(right_.term_strides.back()))) {
      return;
    }
    // One kernel lays out a ragged factor plainly, where its blocks would take three.
    if (!lasts && !of_bytes() && columns() % kCubeLanes != 0 && is_cached(columns())) {
      right_ = Dense(Cast(PlainRight(), dtype), shape_.size() - 1);
    } else {
      Pack(PlainRight(), dtype, of_bytes() ? kByteTerms : 1);
    }
  }

  Multiplier ChooseMultiplier() const {
    const Multiplier best = options_.multiplier;
    const bool of_bfloat16s =
        left_.source.dtype() == DType::kBfloat16 && right_.source.dtype() == DType::kBfloat16;
    bool suits = of_bytes();
    if (best == Multiplier::kPairs) {
      suits = of_bfloat16s && left_.term_strides.back() == 1 && terms_.back() % 2 == 0;
    } else if (best == Multiplier::kMatrices) {
      suits = (of_bfloat16s || of_bytes()) && NumElements(terms_) >= kCubeLanes;
    }
    return suits && columns() >= kCubeLanes && !RightIsReadOnce() ? best : Multiplier::kVectors;
  }

  // Packs the right factor with as many terms in each element as a uint32 holds.
  void PackWords(Multiplier multiplier) {
    const int64_t group = TermsAtOnce(left_.source.dtype());
    const int64_t bytes = SizeOf(left_.source.dtype());
    Value plain = PlainRight();
    if (multiplier == Multiplier::kMatrices) {
      plain = Reshape(plain, Joined(RightBatches(), {NumElements(terms_), columns()}));
      plain = Completed(plain, plain.rank() - 2, kMatrixRowBytes / bytes);
    }
    const size_t axis = plain.rank() - 2;
    const auto part = [&](int64_t place) {
      const int64_t first = multiplier == Multiplier::kPairs ? group - 1 - place : place;
      const Value terms = Slice(plain, axis, first, plain.size(axis) / group, group);
      return Cast(Bitcast(terms, of_bytes() ? DType::kUint8 : DType::kUint16), DType::kUint32);
    };
    Value words = part(0);
    for (int64_t place = 1; place < group; ++place) {
      words = words | Apply(Primitive::kShiftLeft, {part(place), 8 * bytes * place});
    }
    Pack(words, DType::kUint32, 1);
    right_.term_strides.back() /= group;
  }

  // From [batches…, terms…, columns] to [batches…, blocks, terms…, lanes, group].
  void Pack(Value plain, DType dtype, int64_t group) {
    const size_t outer = shape_.size() - 1;
    const size_t last = plain.rank() - 1;
    const auto blocks_of = [&](int64_t start, int64_t count, int64_t lanes) {
      Shape order(last + 3);
      for (size_t axis = 0; axis < last; ++axis) order[axis + (axis < outer ? 0 : 1)] = axis;
      order[outer] = last + 1;
      order[last + 1] = last + 2;
      order[last + 2] = last;
      const Value part = SplitAxis(Slice(plain, last, start, count), last, lanes);
      return Cast(Transpose(SplitAxis(part, last - 1, group), order), dtype);
    };
    const int64_t rest = columns() % kCubeLanes;
    Value packed = blocks_of(0, columns() - rest, kCubeLanes);
    if (rest > 0) {
      Shape shape = packed.shape();
      Shape corner(shape.size());
      corner[outer] = shape[outer]++;
      std::vector pieces{At(Shape(shape.size()), shape, packed),
                         At(corner, shape, blocks_of(columns() - rest, rest, rest))};
      Shape padding = pieces.back().value.shape();
      corner[last + 1] = rest;
      padding[last + 1] = kCubeLanes - rest;
      pieces.push_back(At(corner, shape, builder().Fill(int64_t{0}, dtype, padding)));
      packed = Assemble(shape, pieces);
    }
    Shape strides = Window::Dense(packed.shape()).strides;
    block_stride_ = strides[outer];
    strides = Window{strides}.Broadcast(packed.shape(), packed.rank()).strides;
    strides.resize(outer);
    strides.push_back(1);
    right_ = {packed, {strides}, {kCubeLanes}};
  }

  // Neighbouring axes that the left factor walks alike become one.
  Contraction Merged(Multiplier multiplier) const {
    Contraction sum{.margins = margins_,
                    .layout = {{right_.term_strides.back(), block_stride_, multiplier}}};
    for (size_t axis = 0; axis < terms_.size(); ++axis) {
      const int64_t stride = left_.term_strides[axis];
      if (axis == 0 || sum.left_strides.back() != stride * terms_[axis]) {
        sum.terms.push_back(1);
        sum.left_strides.emplace_back();
      }
      sum.terms.back() *= terms_[axis];
      sum.left_strides.back() = stride;
    }
    return sum;
  }

  Factor left_;
  Factor right_;
  const Shape shape_;
  const Shape terms_;
  const std::optional<Margins>& margins_;
  const PackingOptions options_;
  int64_t block_stride_ = kCubeLanes;
};

}  // namespace

Value PackAndContract(const Contraction& logical, Value left, const Window& left_first, Value right,
                      const Window& right_first, const Shape& shape,
                      const PackingOptions& options) {
  return Packer(logical, {left, left_first, logical.left_strides},
                {right, right_first, logical.right_strides}, shape, options)
      .Contract();
}

}  // namespace opkiln::dsl
