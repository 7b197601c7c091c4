#include <algorithm>

#include "kernels/eval/stages.h"
#include "kernels/ir/routine.h"
#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

// About this many elements make a segment. It is large beside the cost of its partial result.
constexpr int64_t kSegmentElements = int64_t{1} << 14;
// A column reduction's tile is at least this wide, if the tensor is.
constexpr int64_t kNarrowestColumns = 64;

// How many columns a tile of a reduction has, if the reduced axes end at `end`.
int64_t WidthAfter(const Shape& shape, size_t end) {
  int64_t columns = 1;
  for (size_t axis = end; axis < shape.size(); ++axis) columns *= shape[axis];
  return std::clamp<int64_t>(columns, 1, kNarrowestColumns);
}

// Most reductions are already what SplitReduction would make of them.
bool NeedsSplitting(const Program& program, const Stage& stage) {
  if (stage.primitive != Primitive::kReduce) return false;
  const Shape& shape = program.stages[stage.operands[0]].shape;
  const auto run = eval::InnermostRun(shape, stage.axes);
  if (!run || NumElements(shape) == 0 || stage.segment != 0) return true;
  AxisSet axes;
  int64_t terms = 1;
  for (size_t axis = run->begin; axis < run->end; ++axis) {
    axes.set(axis);
    terms *= shape[axis];
  }
  return axes != stage.axes || terms > kLongestReduction / WidthAfter(shape, run->end);
}

// Reduces stage `input` along the neighbouring axes from `begin` to `end`.
int ReduceRun(Program& program, const Stage& reduction, int input, size_t begin, size_t end) {
  const TensorDesc desc = program.stages[input].desc();
  Stage stage{static_cast<const Expr&>(reduction), desc.shape};
  stage.operands = {input};
  int64_t terms = 1;
  for (size_t axis = begin; axis < end; ++axis) {
    terms *= std::exchange(stage.shape[axis], 1);
    stage.axes.set(axis);
  }
  const int64_t width = WidthAfter(desc.shape, end);
  if (terms <= kLongestReduction / width) return program.Add(stage);
  stage.segment = kSegmentElements / width;
  stage.shape[begin] = CeilDiv(terms, stage.segment);
  return ReduceRun(program, reduction, program.Add(stage), begin, end);
}

int SplitReduction(Program& program, const Stage& reduction) {
  const int input = reduction.operands[0];
  const Shape shape = program.stages[input].shape;
  const Number identity = IdentityOf(reduction.combiner, reduction.dtype);
  if (NumElements(shape) == 0) {
    return program.Add({{Primitive::kScalar, reduction.dtype}, reduction.shape, identity});
  }
  int result = input;
  for (AxisSet rest = reduction.axes; const auto run = eval::InnermostRun(shape, rest);) {
    result = ReduceRun(program, reduction, result, run->begin, run->end);
    for (size_t axis = run->begin; axis < run->end; ++axis) rest.reset(axis);
  }
  if (result != input) return result;
  const int start = program.Add({{Primitive::kScalar, reduction.dtype}, {}, identity});
  const Expr joined{reduction.combiner, reduction.dtype, {start, input}, 0, {}, reduction.origin};
  return program.Add({joined, shape});
}

}  // namespace

void SplitReductions(Program& program) {
  const auto needs_it = [&](const Stage& stage) { return NeedsSplitting(program, stage); };
  if (std::ranges::none_of(program.stages, needs_it)) return;
  Program split;
  split.stages.reserve(program.stages.size());
  std::vector<int> renamed;
  renamed.reserve(program.stages.size());
  for (Stage& stage : program.stages) {
    Stage::ForEachInput(stage, [&](int& input) { input = renamed[input]; });
    renamed.push_back(stage.primitive == Primitive::kReduce ? SplitReduction(split, stage)
                                                            : split.Add(std::move(stage)));
  }
  for (int output : program.outputs) split.outputs.push_back(renamed[output]);
  for (int check : program.checks) split.checks.push_back(renamed[check]);
  program = std::move(split);
}

absl::Status Split(Compilation& compilation) {
  SplitReductions(compilation.program);
  return absl::OkStatus();
}

}  // namespace opkiln
