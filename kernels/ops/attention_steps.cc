#include "kernels/ops/attention_steps.h"

#include "kernels/dsl/contraction.h"
#include "kernels/dsl/masks.h"
#include "kernels/ops/families.h"

namespace opkiln {

Value SplitHeads(Value x, int64_t heads) {
  return Transpose(Reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), {0, 2, 1, 3});
}

Value AfterPast(const Arguments& in, size_t past, absl::string_view name, Value now) {
  if (!in.Has(past)) return now;
  Shape wanted = now.shape();
  if (in[past].rank() == 4) wanted[2] = in[past].size(2);
  const bool fits = in.Require(in[past].shape() == wanted && in[past].dtype() == now.dtype(), name,
                               " is ", ToString(in.Desc(past)), ", but must be ", Name(now.dtype()),
                               "[", wanted[0], ",", wanted[1], ",past length,", wanted[3], "]");
  return fits ? dsl::Concat({in[past], now}, 2) : now;
}

Value ScaledScores(Value queries, Value keys, std::optional<double> scale, DType dtype) {
  const auto head_size = static_cast<double>(std::max<int64_t>(keys.size(3), 1));
  return Cast(MatMul(queries, Arrange(keys, "bhkd", "bhgdk")), dtype) *
         scale.value_or(1 / std::sqrt(head_size));
}

Value SoftCapped(const Arguments& in, Value scores) {
  const double cap = in.Float("softcap");
  return cap > 0 ? dsl::Apply(Primitive::kTanh, {scores / cap}) * cap : scores;
}

Value BesideScores(Value x, absl::string_view name, Value scores) {
  const Shape of = scores.shape();
  const Shape full{of[0], of[1] * of[2], of[kQueryAxis], of[kKeyAxis]};
  if (!x.builder().Require(BroadcastShapes(x.shape(), full).value_or(Shape()) == full, name, " is ",
                           ToString(x.desc()), ", but must broadcast to ", ToString(full))) {
    return x.builder().Fill(int64_t{0}, x.dtype());
  }
  const Shape sizes = PadToRank(x.shape(), 4);
  const bool has_heads = sizes[1] != 1;
  return Reshape(x, {sizes[0], has_heads ? of[1] : 1, has_heads ? of[2] : 1, sizes[2], sizes[3]});
}

void MaskedScores::Keep(Value condition) {
  scores = Select(condition, scores, kMaskedOut);
  is_visible = is_visible ? *is_visible & condition : condition;
}

Value MaskedScores::Weights(std::optional<Value> sink) const {
  const AxisSet key_axis = AxisSet().set(kKeyAxis);
  const Value of_keys = ReduceMaxNumber(scores, key_axis);
  const Value best = sink ? Max(of_keys, *sink) : of_keys;
  const Value shift = Select(Equal(best, kMaskedOut), 0, best);
  const Value powers = Exp(scores - shift);
  const Value sum = ReduceSum(powers, key_axis);
  const Value total = sink ? sum + Exp(*sink - shift) : sum;
  const Value weights = powers * Select(Equal(total, 0), 0, 1 / total);
  if (is_visible && IsWorthSkipping(scores)) NoteMask(weights, *is_visible);
  return weights;
}

Value WeightedValues(Value weights, Value values) {
  const DType wide = weights.dtype();
  const Value factor = dsl::Working(values.dtype()) == wide ? values : Cast(values, wide);
  return MatMul(RoundLater(weights, factor.dtype()), Arrange(factor, "bhkd", "bhgkd"),
                dsl::Chains::kOne);
}

Value JoinHeads(Value y) {
  return Reshape(Arrange(y, "bhgqd", "bqhgd"),
                 {y.size(0), y.size(3), y.size(1) * y.size(2) * y.size(4)});
}

Value Ungrouped(Value x) {
  return Reshape(x, {x.size(0), x.size(1) * x.size(2), x.size(3), x.size(4)});
}

Value CheckPosition(Value position, int64_t size) {
  const Value index = AsIndex(position);
  return CheckIndex(Select(index < 0, Min(index, -size - 1), index), size);
}

}  // namespace opkiln
