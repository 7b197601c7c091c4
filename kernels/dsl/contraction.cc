#include "kernels/dsl/contraction.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/clash.h"
#include "kernels/dsl/in_place_factors.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/padding.h"
#include "kernels/dsl/product.h"
#include "kernels/dsl/sweeps.h"

namespace opkiln::dsl {
namespace {

// The product of two tensors that were dequantised, as one of their bytes.
std::optional<Value> ContractAsIntegers(Value a, Value b, AxisSet axes, int64_t terms) {
  const std::optional<Quantised> x = QuantisedOf(a);
  const std::optional<Quantised> y = x ? QuantisedOf(b) : std::nullopt;
  if (!y || !CanMultiplyAsIntegers(*x, *y, terms) || !x->IsUniformAlong(axes) ||
      !y->IsUniformAlong(axes)) {
    return std::nullopt;
  }
  const Shifted left = AsBytesOf(DType::kUint8, x->codes, x->zero);
  const Value sums = ContractShifted(left, AsBytesOf(DType::kInt8, y->codes, y->zero), axes);
  const Value of_left = Cast(x->scale, DType::kFloat32);
  const Value scale = of_left * Cast(y->scale, DType::kFloat32);
  return Cast(sums, DType::kFloat32) *
         Squeeze(Reshape(scale, PadToRank(scale.shape(), a.rank())), axes);
}

// Takes whatever shortcut the factors' notes allow. `kept` is the result's shape.
Value ContractFloats(Factors factors, const Shape& kept, Chains chains) {
  const size_t last = factors.left.rank() - 1;
  const bool sums_last_axis = factors.axes == AxisSet().set(last);
  const auto reach = sums_last_axis ? ReachOf(factors.left, factors.right) : std::nullopt;
  if (!reach) factors = ReadRightInPlace(factors);
  const auto [a, b, axes] = factors;
  if (!a.builder().status.ok()) return a.builder().Fill(int64_t{0}, a.dtype(), kept);
  Product product(a, b, *BroadcastShapes(a.shape(), b.shape()), axes);
  if (reach) product.SkipMaskedTerms(*reach);
  if (const std::optional<Quantised> codes = QuantisedOf(b, /*is_rounded=*/true))
    product.DecodeRight(*codes, b.stage().dtype);
  return Reshape(std::move(product).Sum(chains), kept);
}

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
  if (IsFloat(dtype) && axes.any()) {
    // The corrections for zero points need each factor to have all of its terms.
    const int64_t terms = NumElements(shape) / NumElements(kept);
    const bool have_terms = axes.count() == 1 && a.size(innermost) == b.size(innermost);
    const auto integers = have_terms ? ContractAsIntegers(a, b, axes, terms) : std::nullopt;
    return RoundLater(integers ? *integers : ContractFloats({a, b, axes}, kept, chains), dtype);
  }
  if (of_bytes && shape[innermost] % kByteTerms != 0) {
    a = Completed(a, innermost, kByteTerms);
    b = Completed(b, innermost, kByteTerms);
    shape[innermost] = a.size(innermost);
  }
  return RoundLater(Product(a, b, shape, axes).Sum(chains), dtype);
}

Value Contract(Value a, Value b, AxisSet axes, Margins margins, Value weights) {
  // No order matters here, so packed weights are read as they lie.
  Builder& builder = weights.builder();
  const int owner = builder.program->Owner(Unwrap(weights).value.id());
  if (const Notes::Packed* packed = NoteOf(builder.notes.packed, owner))
    weights = {builder, packed->load, builder.program->stages[packed->load].dtype};
  // One long sum would be cut into segments, which would store its terms.
  const int64_t row = std::gcd(weights.elements(), kCubeLanes * kCubeLanes);
  const Value all = Reshape(weights, {weights.elements() / row, row});
  const Value of_rows = ReduceSum(all - all, AxisSet().set(1));
  const Value is_finite = Equal(Reshape(ReduceSum(of_rows, AxisSet().set(0)), {1}), 0);
  if (!a.builder().status.ok()) return Contract(a, b, axes);
  Product product(a, b, *BroadcastShapes(a.shape(), b.shape()), axes);
  product.SkipMargins(std::move(margins), is_finite);
  return RoundLater(std::move(product).Sum(), a.dtype());
}

bool CanSkipMargins(const Builder& builder, DType dtype, int64_t terms) {
  return builder.target.is_host && dtype != DType::kBfloat16 && terms <= Product::kLongestChain;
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
