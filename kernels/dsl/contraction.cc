#include "kernels/dsl/contraction.h"

#include <algorithm>
#include <optional>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/clash.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/padding.h"
#include "kernels/dsl/sweeps.h"

namespace opkiln::dsl {
namespace {

// A longer chain is cut into segments, whose sums are then added pairwise.
constexpr int64_t kLongestChain = 8192;
constexpr int64_t kSegmentTerms = 4096;
// Even Chains::kOne is cut past this. A plan lists the runs of a chain's terms, and a longer row
// would not stay with its tile anyway.
constexpr int64_t kLongestSingleChain = int64_t{1} << 18;

// One sum of products, whose factors are views with any strides. The Pack pass lays them out.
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
    stage.operands = {FirstTerms(left_), FirstTerms(right_)};
    if (is_finite_) stage.operands.push_back(FirstTerms({*is_finite_, {Shape(shape_.size())}}));
    const DType dtype = stage.dtype;
    stage.shape = shape_;
    stage.contraction = std::make_shared<Contraction>(
        Contraction{terms_, left_.term_strides, right_.term_strides, margins_});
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

  int FirstTerms(const Factor& factor) const { return dsl::FirstTerms(factor, shape_); }

  Factor left_;
  Factor right_;
  Shape shape_;
  Shape terms_;
  std::optional<Margins> margins_;
  std::optional<Value> is_finite_;
};

}  // namespace

int FirstTerms(const Factor& factor, const Shape& shape) {
  Stage stage{{Primitive::kView, factor.source.dtype()}, shape};
  stage.source = factor.source.id();
  stage.window = factor.first;
  return factor.source.builder().Add(std::move(stage));
}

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
  if (terms != rows) {
    Refuse(builder, {"terms", terms, rows}, "cannot multiply ", ToString(a.desc()), " by ",
           ToString(b.desc()), ": ", terms, " columns against ", rows, " rows");
  } else if (!both.ok()) {
    Refuse(builder, ClashOfBroadcast(batches(a), batches(b)), "cannot multiply ",
           ToString(a.desc()), " by ", ToString(b.desc()),
           ": their batches do not broadcast: ", both.status().message());
  }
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
