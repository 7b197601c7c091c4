// A whole program, one stage at a time, with the bits that its kernels would give.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/ir/program.h"
#include "kernels/tensor/buffer.h"

namespace opkiln::eval {

// A stage to evaluate, and the stages whose values can be freed after it.
struct ScheduledStage {
  int id;
  std::vector<int> last_uses;
};

// In order, without the stages that are empty or that nothing needs.
std::vector<ScheduledStage> ScheduleStages(const Program& program);

// Gives the contents of the outputs. The program must have been through the Split pass, and its
// contractions must be logical and without margins. `inputs` has the contents of each load's slot,
// and `nodes` the titles for an error. It ends as CANCELLED soon after `should_stop` gives true.
absl::StatusOr<std::vector<Buffer>> EvaluateProgram(const Program& program,
                                                    absl::Span<const Buffer> inputs,
                                                    const std::vector<std::string>& nodes,
                                                    absl::FunctionRef<bool()> should_stop);

}  // namespace opkiln::eval
