#include <cmath>

#include "kernels/dsl/contraction.h"
#include "kernels/dsl/quantised.h"
#include "kernels/ops/families.h"

namespace opkiln {
namespace {

constexpr DTypeSet kFactors =
    kFloats | DTypeSet{DType::kInt32, DType::kInt64, DType::kUint32, DType::kUint64};

Results Gemm(const Arguments& in) {
  const auto factor_of = [&](size_t input, absl::string_view transposes) {
    const Value x = in[input];
    if (x.rank() < 2 || !in.Bool(transposes)) return x;
    Shape order = EveryAxis(x.rank());
    std::swap(order[x.rank() - 2], order.back());
    return Transpose(x, order);
  };
  const auto scaled = [&](Value x, absl::string_view name) {
    const double factor = in.Float(name);
    if (IsFloat(x.dtype())) return factor == 1 ? x : x * factor;
    const bool is_whole = std::abs(factor) <= INT32_MAX && factor == std::trunc(factor);
    in.Require(is_whole, name, " is ", factor, ", but beside integers it must be a whole number");
    if (!is_whole || factor == 1) return x;
    return x * Cast(in.builder().Fill(static_cast<int64_t>(factor), DType::kInt64), x.dtype());
  };
  in.Require(in[1].rank() == 2, "input 1 is ", ToString(in[1].desc()), ", but must be a matrix");
  const Value a = factor_of(0, "transA");
  const Value product = scaled(MatMul(a, factor_of(1, "transB")), "alpha");
  if (!in.ok() || !in.Has(2) || in.Float("beta") == 0) return {product};
  return {in.ShapedLike(product, product + scaled(in[2], "beta"), "C")};
}

// One for all of the matrix, or one for each of its lines along `axis`.
std::optional<Value> ZeroPoint(const Arguments& in, size_t input, Value matrix, size_t axis) {
  if (!in.Has(input)) return std::nullopt;
  const Value zero = in[input];
  if (zero.elements() == 1) return Reshape(zero, {});
  Shape lines = matrix.shape();
  lines[axis] = 1;
  const size_t across = 2 * matrix.rank() - 3 - axis;
  if (zero.shape() == Shape{lines[across]}) return AlongAxis(zero, across, matrix.rank());
  in.Require(BroadcastShapes(zero.shape(), lines).value_or(Shape()) == lines, "input ", input,
             " is ", ToString(zero.desc()), ", but the zero point of ", ToString(matrix.desc()),
             " must be one value, a list of ", lines[across], " or ", ToString(lines));
  return zero;
}

// Σ (a − p)(b − q) = Σ ab − q Σ a − p Σ (b − q)
Results MatMulInteger(const Arguments& in) {
  // Its errors and its shape are those of the inputs as they came.
  const Value product =
      MatMul(AsBytesOf(DType::kUint8, in[0], {}).bytes, AsBytesOf(DType::kInt8, in[1], {}).bytes);
  if (!in.ok()) return {};
  const Value left = in[0].rank() > 1 ? in[0] : Reshape(in[0], {1, in[0].elements()});
  const Value right = in[1].rank() > 1 ? in[1] : Reshape(in[1], {in[1].elements(), 1});
  const size_t row = left.rank() - 1;
  const size_t column = right.rank() - 2;
  const auto [a, p] = AsBytesOf(DType::kUint8, left, ZeroPoint(in, 2, left, row));
  const auto [b, q] = AsBytesOf(DType::kInt8, right, ZeroPoint(in, 3, right, column));
  if (!in.ok()) return {};
  Value y = MatMul(a, b);
  if (q) y = y - *q * ReduceSum(Cast(a, DType::kInt32), AxisSet().set(row));
  if (p) {
    const Value wide = Cast(b, DType::kInt32);
    y = y - *p * ReduceSum(q ? wide - *q : wide, AxisSet().set(column));
  }
  return {Reshape(y, product.shape())};
}

}  // namespace

std::vector<Operator> MatrixOperators() {
  return {
      {.name = "MatMul",
       .summary = "The matrix product, as in NumPy: of vectors too, and batches broadcast.",
       .inputs = {{"A", kFactors}, {"B", kFactors}},
       .outputs = {"Y"},
       .define = [](const Arguments& in) { return Results{MatMul(in[0], in[1])}; },
       .layouts = Layouts::kRearranging},
      {.name = "Gemm",
       .summary = "alpha * A B + beta * C, where A and B may be transposed first. A may have any "
                  "rank. With beta=0, C is not read. For integers, alpha and beta must be whole.",
       .inputs = {{"A", kFactors}, {"B", kFactors}, {"C", kFactors, Presence::kOptional}},
       .outputs = {"Y"},
       .attributes = {{"alpha", AttributeType::kFloat, 1.0},
                      {"beta", AttributeType::kFloat, 1.0},
                      {"transA", AttributeType::kBool, 0},
                      {"transB", AttributeType::kBool, 0}},
       .define = Gemm,
       .layouts = Layouts::kRearranging},
      {.name = "MatMulInteger",
       .summary = "The int32 product of A and B less their zero points.",
       .inputs = {Separate("A", kBytes), Separate("B", kBytes),
                  Separate("a_zero_point", kBytes, Presence::kOptional),
                  Separate("b_zero_point", kBytes, Presence::kOptional)},
       .outputs = {"Y"},
       .define = MatMulInteger,
       .layouts = Layouts::kRearranging},
  };
}

}  // namespace opkiln
