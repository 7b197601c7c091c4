#include "kernels/dsl/product.h"

#include <algorithm>
#include <bit>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/panels.h"
#include "kernels/dsl/sweeps.h"

namespace opkiln::dsl {
namespace {

constexpr int64_t kSegmentTerms = 4096;
// Even Chains::kOne is cut past this. A plan lists the runs of a chain's terms, and a longer row
// would not stay with its tile anyway.
constexpr int64_t kLongestSingleChain = int64_t{1} << 18;
// The shift of a scale that serves all terms.
constexpr int kShiftOfAllTerms = 62;

// A weight of 16 bits that a node has widened is better read as it is.
Value BeforeWidening(Value source) {
  Builder& builder = source.builder();
  const Stage& stage = source.stage();
  if (!builder.target.is_host || stage.primitive != Primitive::kCast ||
      stage.dtype != DType::kFloat32) {
    return source;
  }
  const int narrow = stage.operands[0];
  const DType dtype = builder.program->stages[narrow].dtype;
  const bool is_weight = builder.program->IsGiven(narrow) || builder.notes.packed.contains(narrow);
  return is_weight && kHalfFloats.Contains(dtype) ? Value(builder, narrow, dtype) : source;
}

// The bytes of a matrix of codes, terms by columns, each of which holds neighbouring terms.
Value BytesOfTerms(Value codes, const Notes::BitFields& fields) {
  const int64_t per_byte = 8 / fields.bits;
  const Shape shape{codes.size(0) / per_byte, codes.size(1)};
  const Window window = Unwrap(codes).window;
  if (window.strides[0] == 1 && window.strides[1] % per_byte == 0 && window.offset == 0) {
    return View({codes.builder(), fields.bytes, DType::kUint8}, shape,
                {{1, window.strides[1] / per_byte}});
  }
  Value bytes = codes.builder().Fill(int64_t{0}, DType::kUint8);
  for (int64_t place = 0; place < per_byte; ++place) {
    const Value field = Bitcast(Slice(codes, 0, place, shape[0], per_byte), DType::kUint8);
    bytes = bytes |
            Apply(Primitive::kShiftLeft, {field & ((1 << fields.bits) - 1), place * fields.bits});
  }
  return bytes;
}

Value PanelsOfCodes(Value codes, const Notes::BitFields* fields) {
  if (const Window window = Unwrap(codes).window; fields != nullptr && window.offset == 0) {
    const Packing nibbles = Packing::Of(codes.shape(), window.strides, Packing::kNibbleTerms);
    if (const auto stored = StoredPanels({codes.builder(), fields->bytes, DType::kUint8}, nibbles))
      return *stored;
  }
  const Value bytes = fields != nullptr ? BytesOfTerms(codes, *fields) : codes;
  return InPanels(bytes, 0, bytes.dtype(), kByteTerms);
}

}  // namespace

Product::Product(Value a, Value b, const Shape& shape, AxisSet axes)
    : rank_(shape.size()), axes_(axes), left_(FactorOf(a)), right_(FactorOf(b)) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (axes[axis] ? contraction_.terms : shape_).push_back(shape[axis]);
  }
  if (left_.source.dtype() == DType::kFloat32) right_.source = BeforeWidening(right_.source);
}

Factor Product::FactorOf(Value x) const {
  const auto [source, own] = Unwrap(x);
  const Window window = own.Broadcast(x.shape(), rank_);
  Factor factor{RoundLater(source, source.stage().dtype), {.offset = window.offset}};
  for (size_t axis = 0; axis < rank_; ++axis) {
    (axes_[axis] ? factor.term_strides : factor.first.strides).push_back(window.strides[axis]);
  }
  return factor;
}

Factor Product::InBlocks(Value panels, Shape term_strides) const {
  Window first{Shape(shape_.size())};
  first.strides.back() = 1;
  return {panels, first, std::move(term_strides)};
}

void Product::SkipMargins(Margins margins, Value is_finite) {
  const auto cuts_taps = [](const Margins::Axis& axis) {
    const Margins::Stretch& first = axis.stretches.front();
    return axis.stretches.size() > 1 || first.end_tap - first.first_tap < axis.taps;
  };
  if (std::ranges::any_of(margins.axes, cuts_taps))
    extras_.emplace_back(Extra::kIsFinite, Factor{is_finite, {Shape(shape_.size())}});
  contraction_.margins = std::move(margins);
}

void Product::SkipMaskedTerms(const Reach& reach) {
  if (shape_.empty() || left_.first.strides.back() != 0) return;
  extras_.emplace_back(Extra::kReach, FactorOf(reach.terms));
  contraction_.softmax_node = reach.softmax_node;
}

void Product::DecodeRight(const Quantised& b, DType dtype) {
  if (axes_.count() != 1 || shape_.empty() || left_.first.strides.back() != 0) return;
  size_t term_axis = 0;
  while (!axes_[term_axis]) ++term_axis;
  const size_t column_axis = term_axis + 1 == rank_ ? rank_ - 2 : rank_ - 1;
  const int64_t terms = contraction_.terms.front();
  const int64_t columns = shape_.back();
  const Notes::BitFields* fields =
      NoteOf(builder().notes.bit_fields, builder().program->Owner(Unwrap(b.codes).value.id()));
  Codes codes{fields != nullptr ? fields->bits : 8, IsSignedInt(b.codes.dtype()), 0, dtype};
  const bool has_blocks = !b.IsUniformAlong(AxisSet().set(term_axis));
  const bool blocks_suit = has_blocks ? b.axis == term_axis && kSegmentTerms % b.block == 0 &&
                                            b.block % codes.TermsInWord() == 0
                                      : b.block == 1 || b.axis == term_axis;
  if (b.codes.size(term_axis) != terms || b.codes.size(column_axis) != columns ||
      b.codes.elements() != terms * columns || columns < kCubeLanes ||
      terms % codes.TermsInWord() != 0 || !blocks_suit) {
    return;
  }

  const auto matrix_of = [&](Value x, int64_t rows) {
    const auto [source, own] = Unwrap(x);
    const Window window = own.Broadcast(x.shape(), rank_);
    return View(source, {rows, columns},
                {{window.strides[term_axis], window.strides[column_axis]}, window.offset});
  };
  const int64_t blocks = has_blocks ? CeilDiv(terms, b.block) : 1;
  const auto add_parameter = [&](Extra role, Value x) {
    const Value panels = InPanels(matrix_of(x, blocks), 0, x.dtype(), 1);
    extras_.emplace_back(role, InBlocks(panels, {}));
  };
  const int64_t term_bytes = kCubeLanes * codes.bits / 8;
  right_ = InBlocks(PanelsOfCodes(matrix_of(b.codes, terms), fields), {term_bytes});
  add_parameter(Extra::kScales, b.scale);
  // The usual zeros are part of the code. Any other would cost a compile for each layer.
  const std::optional<double> zero = b.zero ? KnownValue(*b.zero) : 0;
  if (zero == 0 || zero == 1 << (codes.bits - 1)) {
    codes.zero = static_cast<int>(*zero);
  } else {
    add_parameter(Extra::kZeros, *b.zero);
  }
  contraction_.form.codes = codes;
  contraction_.packed_block_stride = terms * term_bytes;
  contraction_.scale_shift = has_blocks ? std::countr_zero<uint64_t>(b.block) : kShiftOfAllTerms;
  contraction_.scale_block_stride = blocks * kCubeLanes;
}

Value Product::Sum(Chains chains) && {
  DropSingleTerms();
  if (!contraction_.packed_block_stride) ReadRightAsStored();
  const int64_t longest = chains == Chains::kOne ? kLongestSingleChain : kLongestChain;
  if (NumElements(contraction_.terms) > longest) return SumInSegments();
  const Shape shape = shape_;
  ChooseColumns();
  const DType dtype = of_bytes() ? DType::kInt32 : Working(left_.source.dtype());
  Stage stage{{Primitive::kContract, dtype}, shape_};
  stage.operands = {FirstTerms(left_, shape_), FirstTerms(right_, shape_)};
  for (const auto& [role, factor] : extras_) {
    stage.operands.push_back(FirstTerms(factor, shape_));
    contraction_.form.extras.push_back(role);
  }
  contraction_.left_strides = left_.term_strides;
  contraction_.right_strides = right_.term_strides;
  stage.contraction = std::make_shared<Contraction>(std::move(contraction_));
  return Reshape({builder(), std::move(stage), dtype}, shape);
}

void Product::DropSingleTerms() {
  Shape& terms = contraction_.terms;
  for (size_t axis = terms.size(); axis-- > 0;) {
    if (terms[axis] != 1) continue;
    for (Shape* list : {&terms, &left_.term_strides, &right_.term_strides}) {
      list->erase(list->begin() + axis);
    }
  }
  if (terms.empty()) terms = left_.term_strides = right_.term_strides = {1};
}

// The columns are the last axis, or in a blocked convolution the last and one of blocks.
void Product::ReadRightAsStored() {
  if (builder().notes.packed.empty() || shape_.empty() || right_.first.offset != 0 ||
      left_.first.strides.back() != 0) {
    return;
  }
  const Shape& own = right_.first.strides;
  Shape sizes = contraction_.terms;
  Shape strides = right_.term_strides;
  sizes.push_back(shape_.back());
  strides.push_back(own.back());
  std::optional<size_t> blocks;
  for (size_t axis = 0; axis + 1 < own.size(); ++axis) {
    if (own[axis] == 0) continue;
    if (blocks || shape_.back() != kCubeLanes || own[axis] != kCubeLanes * own.back()) return;
    blocks = axis;
    sizes.back() *= shape_[axis];
  }
  const Packing packing = Packing::Of(sizes, strides, of_bytes() ? kByteTerms : 1);
  const std::optional<Value> stored = StoredPanels(right_.source, packing);
  if (!stored) return;
  sizes.back() = kCubeLanes;
  strides = Window::Dense(sizes).strides;
  strides.pop_back();
  right_ = InBlocks(*stored, strides);
  if (blocks) right_.first.strides[*blocks] = packing.block_stride();
  contraction_.packed_block_stride = packing.block_stride();
}

Value Product::SumInSegments() const {
  const Shape& terms = contraction_.terms;
  const int64_t length = std::max<int64_t>(kSegmentTerms / (NumElements(terms) / terms[0]), 1);
  const int64_t count = terms[0] / length;
  Product whole = *this;
  std::erase_if(whole.extras_, [](const auto& extra) { return extra.first == Extra::kReach; });
  Product rest = whole;
  whole.contraction_.terms[0] = length;
  whole.shape_.insert(whole.shape_.begin(), count);
  rest.contraction_.terms[0] -= count * length;
  const auto cut = [&](Factor& of_whole, Factor& of_rest, int64_t stride) {
    of_whole.first.strides.insert(of_whole.first.strides.begin(), stride);
    of_rest.first.offset += count * stride;
  };
  cut(whole.left_, rest.left_, left_.term_strides[0] * length);
  cut(whole.right_, rest.right_, right_.term_strides[0] * length);
  // Only scales and zeros are left.
  for (size_t i = 0; i < whole.extras_.size(); ++i) {
    cut(whole.extras_[i].second, rest.extras_[i].second,
        (length >> contraction_.scale_shift) * kCubeLanes);
  }
  const Value sum = Reshape(ReduceSum(std::move(whole).Sum(), AxisSet().set(0)), shape_);
  return rest.contraction_.terms[0] == 0 ? sum : sum + std::move(rest).Sum();
}

// Leaves the left factor the same along the last axis.
void Product::ChooseColumns() {
  if (!shape_.empty() && !of_bytes() && right_.first.strides.back() == 0 &&
      left_.first.strides.back() != 0) {
    std::swap(left_, right_);
  }
  if (!shape_.empty() && left_.first.strides.back() == 0) return;
  shape_.push_back(1);
  left_.first.strides.push_back(0);
  right_.first.strides.push_back(0);
}

}  // namespace opkiln::dsl
