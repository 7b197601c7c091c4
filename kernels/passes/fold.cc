#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "kernels/dsl/value.h"
#include "kernels/lower/constant_evaluator.h"
#include "kernels/lower/lowering.h"
#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

// None where a bad index is in the way: the kernel then stays, and reports it.
std::optional<TensorValue> Folded(ConstantEvaluator& constants, const Program& program, int id) {
  if (constants.ObstacleTo(id) != ConstantEvaluator::Obstacle::kNone) return std::nullopt;
  const std::variant<Buffer, Fault> result = constants.Compute(id);
  const Buffer* values = std::get_if<Buffer>(&result);
  if (values == nullptr || values->size() == 0) return std::nullopt;
  return ValueOf(program.stages[id].desc(), *values);
}

// Whether a constant would be cheaper. It is not for a view, which costs nothing. Nor is it for the
// arithmetic on positions inside a definition, whose code would then differ between sizes.
std::vector<bool> WorthFolding(const Program& program) {
  std::vector<bool> counts(program.stages.size());
  std::vector<bool> is_worth(counts);
  for (int id = 0; id < std::ssize(is_worth); ++id) {
    const Stage& stage = program.stages[id];
    counts[id] = stage.primitive == Primitive::kPosition;
    Stage::ForEachInput(stage, [&](int input) {
      if (counts[input] && program.stages[input].origin.node == stage.origin.node)
        counts[id] = true;
    });
    is_worth[id] = !counts[id] && !program.IsGiven(id) && stage.primitive != Primitive::kScalar &&
                   stage.primitive != Primitive::kView;
  }
  return is_worth;
}

}  // namespace

void FoldConstants(Program& program, Compilation& compilation) {
  // What one definition leaves to its kernel is meant to be there.
  if (compilation.graph.nodes.size() < 2) return;
  ConstantEvaluator constants(program, compilation.folding_budget);
  const std::vector<bool> is_worth = WorthFolding(program);
  std::vector<bool> is_live(program.stages.size());
  absl::flat_hash_map<int, TensorValue> values;
  for (int id : program.outputs) is_live[id] = true;
  for (int id : program.checks) is_live[id] = true;
  for (int id = static_cast<int>(is_live.size()) - 1; id >= 0; --id) {
    if (!is_live[id]) continue;
    if (auto value = is_worth[id] ? Folded(constants, program, id) : std::nullopt) {
      values.emplace(id, *std::move(value));
    } else {
      Stage::ForEachInput(program.stages[id], [&](int i) { is_live[i] = true; });
    }
  }
  if (values.empty()) return;

  Program rest;
  rest.stages.reserve(program.stages.size());
  dsl::Builder builder{&rest};
  std::vector<int> renamed(is_live.size());
  for (int id = 0; id < std::ssize(renamed); ++id) {
    if (!is_live[id]) continue;
    Stage& stage = program.stages[id];
    if (const auto value = values.find(id); value != values.end()) {
      renamed[id] = builder.Constant(value->second).id();
      rest.stages.back().origin = stage.origin;
    } else {
      Stage::ForEachInput(stage, [&](int& input) { input = renamed[input]; });
      renamed[id] = rest.Add(std::move(stage));
    }
  }
  for (int id : program.outputs) rest.outputs.push_back(AsOutput(rest, renamed[id]));
  for (int id : program.checks) {
    if (!values.contains(id)) rest.checks.push_back(renamed[id]);
  }
  program = std::move(rest);
}

absl::Status Fold(Compilation& compilation) {
  FoldConstants(compilation.program, compilation);
  return absl::OkStatus();
}

}  // namespace opkiln
