#include "kernels/dsl/masks.h"

#include <cmath>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/sweeps.h"

namespace opkiln::dsl {
namespace {

Value StageAsValue(Builder& builder, int id) {
  return {builder, id, builder.program->stages[id].dtype};
}

// False if any is NaN.
Value AllAreBelow(Value x, double limit) {
  const Value flat = Reshape(x, {x.elements()});
  return Reshape(ReduceMax(Abs(flat), AxisSet().set(0)), {}) < limit;
}

// The contraction that `scores` is, but for one modest factor.
std::optional<int> ProductBehind(Value scores) {
  Builder& builder = scores.builder();
  const auto stage_at = [&](int id) -> const Stage& {
    return builder.program->stages[builder.program->Owner(id)];
  };
  int id = scores.id();
  if (const Stage& stage = stage_at(id);
      stage.primitive == Primitive::kMul || stage.primitive == Primitive::kDiv) {
    id = stage.operands[0];
    const double factor = KnownValue(StageAsValue(builder, stage.operands[1])).value_or(0);
    const bool is_moderate = factor >= 0x1p-10 && factor <= 0x1p10;
    if (!is_moderate) return std::nullopt;
  }
  const auto& contraction = stage_at(id).contraction;
  if (!contraction || contraction->form.codes || stage_at(id).dtype != DType::kFloat32)
    return std::nullopt;
  return builder.program->Owner(id);
}

// Exporters write Where(IsNaN(weights), 0, weights), which leaves the zeros as they are.
int BeforeClearingNaN(Builder& builder, int id) {
  const std::vector<Stage>& stages = builder.program->stages;
  if (stages[id].primitive != Primitive::kSelect) return id;
  const int weights = stages[id].operands[2];
  const Stage& negation = stages[stages[id].operands[0]];
  if (negation.primitive != Primitive::kXor || stages[weights].shape != stages[id].shape) return id;
  const Stage& equality = stages[negation.operands[0]];
  const bool tests_for_nan = equality.primitive == Primitive::kEqual &&
                             equality.operands[0] == weights && equality.operands[1] == weights &&
                             KnownValue(StageAsValue(builder, negation.operands[1])) > 0;
  return tests_for_nan && KnownValue(StageAsValue(builder, stages[id].operands[1])) == 0 ? weights
                                                                                         : id;
}

}  // namespace

bool IsWorthSkipping(Value scores) {
  constexpr int64_t kFewestQueries = 128;
  const size_t rank = scores.rank();
  return scores.builder().target.is_host && scores.builder().status.ok() && rank >= 2 &&
         scores.elements() > 0 && scores.size(rank - 2) >= kFewestQueries &&
         scores.size(rank - 1) >= kFewestQueries && scores.size(rank - 1) < INT32_MAX / 2;
}

void NoteMask(Value weights, Value is_visible) {
  Builder& builder = weights.builder();
  if (!builder.status.ok() || is_visible.rank() == 0 ||
      is_visible.shape().back() != weights.shape().back()) {
    return;
  }
  builder.notes.masked[weights.id()] = {is_visible.id(), static_cast<int>(builder.node)};
}

// Scores of factors below 2^32 stay below 2^90. A key whose mask is 2^100 under its row's greatest
// then has a weight of exactly 0. With any larger factor, an infinity or a NaN, all keys count.
void NoteAddedMask(Value weights, Value logits) {
  Builder& builder = logits.builder();
  if (!IsWorthSkipping(logits) || logits.stage().primitive != Primitive::kAdd) return;
  const auto operands = logits.stage().operands;
  const Value mask = StageAsValue(builder, operands[1]);
  const std::optional<int> product = ProductBehind(StageAsValue(builder, operands[0]));
  // A mask that is the same for all queries only hides padding, which is seldom much.
  if (!product || mask.rank() < 2 || mask.size(mask.rank() - 2) == 1 ||
      NumElements(builder.program->stages[*product].contraction->terms) > 1 << 15) {
    return;
  }
  const auto is_modest = [&](int side) {
    const std::vector<Stage>& stages = builder.program->stages;
    return AllAreBelow(StageAsValue(builder, *stages[stages[*product].operands[side]].source),
                       0x1p32);
  };
  const Value greatest = ReduceMax(mask, AxisSet().set(mask.rank() - 1));
  const Value is_left_modest = is_modest(0);
  const Value is_safe = is_left_modest & is_modest(1);
  NoteMask(weights, ~((mask < greatest - 0x1p100) & is_safe));
}

std::optional<Reach> ReachOf(Value weights, Value values) {
  Builder& builder = weights.builder();
  if (builder.notes.masked.empty() || !builder.status.ok()) return std::nullopt;
  const int owner = builder.program->Owner(weights.id());
  const Notes::Masked* found = NoteOf(builder.notes.masked, BeforeClearingNaN(builder, owner));
  const Shape scores = builder.program->stages[owner].shape;
  if (found == nullptr || scores.back() != weights.shape().back()) return std::nullopt;

  const Notes::Masked note = *found;
  const Value is_visible = StageAsValue(builder, note.is_visible);
  const size_t last = is_visible.rank() - 1;
  const Value count = builder.Iota(is_visible.shape(), last, DType::kInt32) + 1;
  const Value seen = ReduceMax(Select(is_visible, count, 1), AxisSet().set(last));
  // Zero times a value is only nothing if that is finite.
  const Value terms = Select(AllAreBelow(Unwrap(values).value, INFINITY), seen, scores.back());
  Shape rows = scores;
  rows.back() = 1;
  Shape wanted = weights.shape();
  wanted.back() = 1;
  return Reach{Reshape(Expand(terms, rows), wanted), note.node};
}

}  // namespace opkiln::dsl
