#include "kernels/lower/constant_evaluator.h"

#include <algorithm>
#include <cstring>

#include "kernels/eval/stages.h"

namespace opkiln {
namespace {

// A caller's bytes may be unaligned, and its bools may be any byte.
Buffer CleanCopyOf(const Stage& stage) {
  Buffer copy = Buffer::Allocate(stage.desc().bytes());
  const std::byte* given = stage.contents.data();
  std::transform(given, given + copy.size(), copy.data(), [&](std::byte byte) {
    return stage.dtype == DType::kBool ? std::min(byte, std::byte{1}) : byte;
  });
  return copy;
}

}  // namespace

// So no reduction that is folded would have been cut into segments.
static_assert(kLargestFolded <= kLongestReduction / kMostLanes);

ConstantEvaluator::Obstacle ConstantEvaluator::ObstacleTo(int id) {
  while (std::ssize(obstacles_) <= id)
    obstacles_.push_back(Examine(program_.stages[obstacles_.size()]));
  return obstacles_[id];
}

ConstantEvaluator::Obstacle ConstantEvaluator::Examine(const Stage& stage) {
  const int64_t elements = NumElements(stage.shape);
  if (elements == 0) return Obstacle::kNone;
  if (elements > kLargestFolded || stage.contraction) return Obstacle::kTooCostly;
  if (stage.primitive == Primitive::kLoad) {
    return stage.contents.size() > 0 ? Obstacle::kNone : Obstacle::kUnknownInput;
  }
  // Only a run can end as a wrong guess.
  Obstacle obstacle =
      stage.primitive == Primitive::kGuard ? Obstacle::kUnknownInput : Obstacle::kNone;
  Stage::ForEachInput(stage, [&](int id) { obstacle = std::max(obstacle, obstacles_[id]); });
  if (obstacle != Obstacle::kNone || stage.primitive == Primitive::kConstant) return obstacle;
  // The few values of a shape are folded even after larger tensors have used up the rest.
  if (elements <= 2 * static_cast<int64_t>(kMaxRank)) return Obstacle::kNone;
  elements_left_ -= elements;
  return elements_left_ < 0 ? Obstacle::kTooCostly : Obstacle::kNone;
}

std::variant<Buffer, Fault> ConstantEvaluator::Compute(int id) {
  const size_t count = std::max<size_t>(values_.size(), id + 1);
  is_visited_.resize(count);
  values_.resize(count);
  faults_.resize(count);
  for (int next : Missing(id)) {
    const Stage& stage = program_.stages[next];
    if (NumElements(stage.shape) == 0) continue;
    std::optional<Fault>& fault = faults_[next];
    Stage::ForEachInput(stage, [&](int input) { fault = fault ? fault : faults_[input]; });
    if (fault) continue;
    if (stage.primitive == Primitive::kLoad || stage.primitive == Primitive::kConstant) {
      values_[next] = CleanCopyOf(stage);
    } else {
      values_[next] = Buffer::Allocate(stage.desc().bytes());
      fault = eval::EvaluateStage(program_, next, values_, values_[next].data());
    }
  }
  if (faults_[id]) return *faults_[id];
  return values_[id];
}

// The stages that `id` needs and that are not computed yet, in order.
std::vector<int> ConstantEvaluator::Missing(int id) {
  std::vector<int> missing;
  const auto need = [&](int input) {
    if (!is_visited_[input]) missing.push_back(input);
    is_visited_[input] = true;
  };
  need(id);
  for (size_t done = 0; done < missing.size();) {
    const Stage& stage = program_.stages[missing[done++]];
    if (NumElements(stage.shape) > 0) Stage::ForEachInput(stage, need);
  }
  std::ranges::sort(missing);
  return missing;
}

}  // namespace opkiln
