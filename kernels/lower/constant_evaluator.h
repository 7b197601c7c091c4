// Computes, while planning, the small tensors that follow from what is known then.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "kernels/ir/program.h"
#include "kernels/ir/routine.h"
#include "kernels/tensor/buffer.h"

namespace opkiln {

// No larger tensor is folded, and nothing that follows from the values of a larger one.
inline constexpr int64_t kLargestFolded = 4096;
// How many elements one plan may fold in all. It bounds time and memory, whatever the graph.
inline constexpr int64_t kFoldingBudget = int64_t{1} << 20;

// Every load with contents counts as a constant. The program may grow between calls. Each stage is
// computed at most once, and only when it is asked for.
class ConstantEvaluator {
 public:
  // Why a stage is not known. A stage with several reasons has the last of them.
  enum class Obstacle : uint8_t { kNone, kUnknownInput, kTooCostly };

  // It takes the elements of each stage that it finds computable from `budget`.
  ConstantEvaluator(const Program& program, int64_t& budget)
      : program_(program), elements_left_(budget) {}

  Obstacle ObstacleTo(int id);

  // The elements of a stage without an obstacle, or the bad index on the way to them.
  std::variant<Buffer, Fault> Compute(int id);

 private:
  Obstacle Examine(const Stage& stage);
  std::vector<int> Missing(int id);

  const Program& program_;
  int64_t& elements_left_;
  // By stage.
  std::vector<Obstacle> obstacles_;
  std::vector<bool> is_visited_;
  std::vector<Buffer> values_;
  std::vector<std::optional<Fault>> faults_;
};

}  // namespace opkiln
