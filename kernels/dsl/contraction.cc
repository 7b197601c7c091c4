#include "kernels/dsl/contraction.h"

#include <algorithm>
#include <optional>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/padding.h"
#include "kernels/dsl/sweeps.h"
#include "kernels/ir/routine.h"

namespace opkiln::dsl {
namespace {

// A longer chain is cut into segments, whose sums are then added pairwise.
constexpr int64_t kLongestChain = 8192;
constexpr int64_t kSegmentTerms = 4096;
// Even Chains::kOne is cut past this. A plan lists the runs of a chain's terms, and a longer row
// would not stay with its tile anyway.
constexpr int64_t kLongestSingleChain = int64_t{1} << 18;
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
Value AreShort(Value weights) {
  constexpr int kLargest = 64;
  const Value bytes = Bitcast(Reshape(weights, {weights.elements()}), DType::kUint8);
  return Reshape(ReduceMax(bytes + kLargest, AxisSet().set(0)), {}) <= 2 * kLargest;
}

struct Factor {
  Value source;
  // Its first terms, over the result's axes.
  Window first;
  Shape term_strides;
};

// Lays out the two factors of one contraction as the cube unit needs them, or runs fastest on.
class Product {
 public:
  Product(Value a, Value b, const Shape& shape, AxisSet axes)
      : left_(FactorOf(a, shape, axes)), right_(FactorOf(b, shape, axes)) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      (axes[axis] ? terms_ : shape_).push_back(shape[axis]);
    }
  }

  Value SumWithin(Margins margins, Value is_finite) && {
    const auto cuts_taps = [](const Margins::Axis& axis) {
      const Margins::Stretch& first = axis.stretches.front();
      return axis.stretches.size() > 1 || first.end_tap - first.first_tap < axis.taps;
    };
    if (std::ranges::any_of(margins.axes, cuts_taps)) is_finite_ = is_finite;
    margins_ = std::move(margins);
    return std::move(*this).Sum();
  }

  Value Sum(Chains chains = Chains::kBounded) && {
    DropSingleTerms();
    const int64_t longest = chains == Chains::kOne ? kLongestSingleChain : kLongestChain;
    if (NumElements(terms_) > longest) return SumInSegments();
    const Shape shape = shape_;
    ChooseColumns();
    Stage stage{{Primitive::kContract, of_bytes() ? DType::kInt32 : Working(left_.source.dtype())}};
    const Multiplier multiplier = ChooseMultiplier();
    std::optional<Value> is_tame;
    if (multiplier == Multiplier::kShortSums) is_tame = AreShort(right_.source);
    if (multiplier == Multiplier::kVectors || multiplier == Multiplier::kShortSums) {
      LayOutLeft(Working(left_.source.dtype()));
      LayOutRight();
    } else {
      if (!of_bytes()) is_tame = NoSumIsSubnormal(left_.source, right_.source);
      LayOutLeft(left_.source.dtype());
      PackWords(multiplier);
    }
    stage.operands = {FirstTerms(left_), FirstTerms(right_)};
    if (is_tame) stage.operands.push_back(is_tame->id());
    if (is_finite_) stage.operands.push_back(FirstTerms({*is_finite_, {Shape(shape_.size())}}));
    const DType dtype = stage.dtype;
    stage.shape = shape_;
    stage.contraction = std::make_shared<Contraction>(Merged(multiplier));
    return Reshape({builder(), std::move(stage), dtype}, shape);
  }

 private:
  static Factor FactorOf(Value x, const Shape& shape, AxisSet axes) {
    const auto [source, own] = Unwrap(x);
    const Window window = own.Broadcast(x.shape(), shape.size());
    Factor factor{RoundLater(source, source.stage().dtype), {.offset = window.offset}};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      (axes[axis] ? factor.term_strides : factor.first.strides).push_back(window.strides[axis]);
    }
    return factor;
  }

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

  void DropSingleTerms() {
    for (size_t axis = terms_.size(); axis-- > 0;) {
      if (terms_[axis] != 1) continue;
      for (Shape* list : {&terms_, &left_.term_strides, &right_.term_strides}) {
        list->erase(list->begin() + axis);
      }
    }
    if (terms_.empty()) terms_ = left_.term_strides = right_.term_strides = {1};
  }

  Value SumInSegments() const {
    const int64_t length = std::max<int64_t>(kSegmentTerms / (NumElements(terms_) / terms_[0]), 1);
    const int64_t count = terms_[0] / length;
    Product whole = *this;
    Product rest = *this;
    whole.terms_[0] = length;
    whole.shape_.insert(whole.shape_.begin(), count);
    rest.terms_[0] -= count * length;
    for (Factor Product::* side : {&Product::left_, &Product::right_}) {
      const int64_t stride = (this->*side).term_strides[0] * length;
      Shape& strides = (whole.*side).first.strides;
      strides.insert(strides.begin(), stride);
      (rest.*side).first.offset += count * stride;
    }
    const Value sum = Reshape(ReduceSum(std::move(whole).Sum(), AxisSet().set(0)), shape_);
    return rest.terms_[0] == 0 ? sum : sum + std::move(rest).Sum();
  }

  // Leaves the left factor the same along the last axis.
  void ChooseColumns() {
    if (!shape_.empty() && !of_bytes() && right_.first.strides.back() == 0 &&
        left_.first.strides.back() != 0) {
      std::swap(left_, right_);
    }
    if (!shape_.empty() && left_.first.strides.back() == 0) return;
    shape_.push_back(1);
    left_.first.strides.push_back(0);
    right_.first.strides.push_back(0);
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
    const Program& program = *builder().program;
    const bool lasts =
        program.stages[program.Owner(right_.source.id())].is_resident && columns() > kCubeLanes;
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
    const Multiplier best = builder().target.multiplier;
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
    Contraction sum{.right_stride = right_.term_strides.back(),
                    .block_stride = block_stride_,
                    .multiplier = multiplier,
                    .margins = margins_};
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

  // Always a view, and no other stage's.
  int FirstTerms(const Factor& factor) const {
    Stage stage{{Primitive::kView, factor.source.dtype()}, shape_};
    stage.source = factor.source.id();
    stage.window = factor.first;
    return builder().Add(std::move(stage));
  }

  Factor left_;
  Factor right_;
  Shape shape_;
  Shape terms_;
  int64_t block_stride_ = kCubeLanes;
  std::optional<Margins> margins_;
  std::optional<Value> is_finite_;
};

}  // namespace

Value Contract(Value a, Value b, AxisSet axes, Chains chains) {
  Builder& builder = a.builder();
  const bool of_bytes = a.dtype() == DType::kUint8;
  const DType dtype = of_bytes ? DType::kInt32 : a.dtype();
  Shape shape = BroadcastShapes(a.shape(), b.shape()).value_or(a.shape());
  Shape kept;
  size_t innermost = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axes[axis]) innermost = axis;
    if (!axes[axis]) kept.push_back(shape[axis]);
  }
  if (!builder.Allows(shape) || NumElements(shape) == 0)
    return builder.Fill(int64_t{0}, dtype, kept);
  if (of_bytes && shape[innermost] % kByteTerms != 0) {
    a = Completed(a, innermost, kByteTerms);
    b = Completed(b, innermost, kByteTerms);
    shape[innermost] = a.size(innermost);
  }
  return RoundLater(Product(a, b, shape, axes).Sum(chains), dtype);
}

Value Contract(Value a, Value b, AxisSet axes, Margins margins, Value weights) {
  const Value all = Reshape(weights, {weights.elements()});
  const Value is_finite = Equal(ReduceSum(all - all, AxisSet().set(0)), 0);
  if (!a.builder().status.ok()) return Contract(a, b, axes);
  Product product(a, b, *BroadcastShapes(a.shape(), b.shape()), axes);
  return RoundLater(std::move(product).SumWithin(std::move(margins), is_finite), a.dtype());
}

bool CanSkipMargins(const Builder& builder, DType dtype, int64_t terms) {
  return builder.target.skips_margins && dtype != DType::kBfloat16 && terms <= kLongestChain;
}

Value MatMul(Value a, Value b, Chains chains) {
  Builder& builder = a.builder();
  const auto require = [&](bool holds, const auto&... reason) {
    return holds || builder.Require(false, "cannot multiply ", ToString(a.desc()), " by ",
                                    ToString(b.desc()), ": ", reason...);
  };
  if (!require(a.rank() > 0 && b.rank() > 0, "each needs at least one axis")) return a;
  const auto batches = [](Value x) {
    Shape shape = x.shape();
    shape.resize(std::max<size_t>(x.rank(), 2) - 2);
    return shape;
  };
  const int64_t terms = a.size(a.rank() - 1);
  const int64_t rows = b.size(batches(b).size());
  const absl::StatusOr<Shape> both = BroadcastShapes(batches(a), batches(b));
  require(terms == rows, terms, " columns against ", rows, " rows");
  require(both.ok(), "their batches do not broadcast: ", both.status().message());
  const size_t outer = std::max(batches(a).size(), batches(b).size());

  const std::string letters = std::string("ABCDEFGHIJKLMNOP").substr(0, outer);
  const auto of_batches = [&](Value x) { return letters.substr(outer - batches(x).size()); };
  const std::string m = a.rank() > 1 ? "m" : "";
  const std::string n = b.rank() > 1 ? "n" : "";
  const std::string all = letters + m + n + "k";
  return Contract(Arrange(a, of_batches(a) + m + "k", all),
                  Arrange(b, of_batches(b) + "k" + n, all), AxisSet().set(all.size() - 1), chains);
}

}  // namespace opkiln::dsl
