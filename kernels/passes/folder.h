// Computes, while planning, the small tensors that follow from what is known then.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "kernels/ir/graph.h"
#include "kernels/ir/program.h"
#include "kernels/ir/routine.h"
#include "kernels/tensor/buffer.h"

namespace opkiln {

// No larger tensor is folded, and nothing that follows from one's values.
inline constexpr int64_t kLargestFolded = 4096;

// Every input with contents counts as a constant. The program may grow between calls. Each stage is
// computed at most once, and only when it is asked for.
class Folder {
 public:
  // Why a stage is not known. Of two, the later counts.
  enum class Obstacle : uint8_t { kNone, kUnknownInput, kTooCostly };

  Folder(const std::vector<Graph::Input>& inputs, const Program& program)
      : inputs_(inputs), program_(program) {}

  Obstacle ObstacleTo(int id);

  // The elements of a stage without an obstacle, or the bad index on the way to them.
  std::variant<Buffer, Fault> Compute(int id);

 private:
  Obstacle Examine(const Stage& stage);
  std::vector<int> Missing(int id);
  Buffer Given(const Stage& stage) const;

  const std::vector<Graph::Input>& inputs_;
  const Program& program_;
  // Bounds the time and the memory of one plan, whatever the graph.
  int64_t elements_left_ = int64_t{1} << 20;
  // By stage.
  std::vector<Obstacle> obstacles_;
  std::vector<bool> is_visited_;
  std::vector<Buffer> values_;
  std::vector<std::optional<Fault>> faults_;
};

}  // namespace opkiln
