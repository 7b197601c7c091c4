#include "kernels/dsl/packing.h"

#include <algorithm>
#include <optional>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/padding.h"
#include "kernels/dsl/panels.h"
#include "kernels/dsl/sweeps.h"
#include "kernels/ir/routine.h"

namespace opkiln::dsl {
namespace {

// A right factor of up to this size stays in the cache however it is laid out.
constexpr int64_t kCachedBytes = int64_t{256} << 10;

// For up to this many rows, each patch decodes or widens the right factor in its registers.
constexpr int64_t kMostDecodingRows = 2 * kCubeRows;
// Up to this many turn a factor's panels as they go, where more are better off with a packed copy.
constexpr int64_t kMostTurningRows = 4 * kCubeRows;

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
        logical_(logical),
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
      const bool is_narrow = right_.source.dtype() != dtype && !of_bytes();
      if (is_narrow && Stages() && RowsOfRight() > kMostDecodingRows &&
          staging_ != Staging::kTurned)
        staging_ = Staging::kDecoded;
    } else {
      if (!of_bytes()) is_exact = NoSumIsSubnormal(left_.source, right_.source);
      LayOutLeft(left_.source.dtype());
      PackWords(multiplier);
    }
    Stage stage{{Primitive::kContract, dtype}, shape_};
    stage.operands = {FirstTerms(left_, shape_), FirstTerms(right_, shape_)};
    if (is_exact) stage.operands.push_back(is_exact->id());
    Contraction sum = Merged(multiplier);
    if (is_exact) sum.form.extras.insert(sum.form.extras.begin(), Extra::kIsExact);
    stage.contraction = std::make_shared<Contraction>(std::move(sum));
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
    const bool overlaps = logical_.margins || NumElements(shape) > left_.source.elements();
    const bool gains = working != left_.source.dtype() || (jumps && columns() > kCubeLanes);
    if ((gains && !overlaps) || (jumps && (of_bytes() || logical_.form.codes))) {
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

  // How many rows read each of its elements.
  int64_t RowsOfRight() const {
    return NumElements(shape_) / columns() / NumElements(RightBatches());
  }
  bool RightIsReadOnce() const { return RowsOfRight() <= kCubeRows; }

  // Each region of a convolution would stage its panels anew.
  bool Stages() const {
    return options_.is_host && !logical_.margins &&
           Working(left_.source.dtype()) == DType::kFloat32;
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
    if (logical_.packed_block_stride) {
      block_stride_ = *logical_.packed_block_stride;
      return;
    }
    const bool lasts = options_.right_is_resident && columns() > kCubeLanes;
    if (!lasts && Stages() && right_.term_strides == Shape{1} && columns() > 1 &&
        RowsOfRight() <= kMostTurningRows) {
      staging_ = Staging::kTurned;
      block_stride_ = kCubeLanes * right_.first.strides.back();
      return;
    }
    const bool is_read_once = RightIsReadOnce();
    const bool stays_narrow = is_read_once || (lasts && Stages());
    const DType dtype = stays_narrow ? right_.source.dtype() : Working(right_.source.dtype());
    // Rows of a panel or two, such as the values of one head, are as good as packed.
    const bool is_compact = options_.is_host && right_.term_strides.back() == columns() &&
                            columns() <= 2 * kPanelColumns && RowsOfRight() <= kMostTurningRows;
    const auto is_cached = [&](int64_t stride) {
      return std::abs(stride) <= kCachedBytes / NumElements(terms_) / SizeOf(dtype);
    };
    if (!lasts && RightIsReadable() && dtype == right_.source.dtype() &&
        (is_read_once || is_compact || is_cached(right_.term_strides.back()))) {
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
    // Pairs and matrices have layouts of their own.
    if (logical_.packed_block_stride && best >= Multiplier::kPairs) suits = false;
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
    const Value packed = InPanels(plain, outer, dtype, group);
    Shape strides = Window::Dense(packed.shape()).strides;
    block_stride_ = strides[outer];
    strides = Window{strides}.Broadcast(packed.shape(), packed.rank()).strides;
    strides.resize(outer);
    strides.push_back(1);
    right_ = {packed, {strides}, {kCubeLanes}};
  }

  // Neighbouring axes that the left factor walks alike become one.
  Contraction Merged(Multiplier multiplier) const {
    Contraction sum = logical_;
    sum.terms = sum.left_strides = sum.right_strides = {};
    sum.layout = {right_.term_strides.back(), block_stride_, multiplier};
    sum.form.staging = staging_;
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
  const Contraction& logical_;
  const PackingOptions options_;
  int64_t block_stride_ = kCubeLanes;
  Staging staging_ = Staging::kNone;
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
