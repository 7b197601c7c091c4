// Decides which stages go to memory, and which are computed on the way.
//
// It works from the outputs backward. Each stage that must be in memory becomes the root of a
// group, which takes in the stages that the root needs for as long as one loop can compute them:
// elementwise stages, views, and the reductions and scans along that loop's axes. Where it stops,
// it loads the stage from memory, which makes that stage the root of an earlier group. A stage that
// two groups need is computed by both, unless some group has put it in memory anyway.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/ir/kernel.h"
#include "kernels/ir/program.h"

namespace opkiln {

// Fusion stops at about this many stages. Past it, saving one more trip through memory gains
// little, while LLVM's time grows faster than the kernel.
inline constexpr int kMostFusedStages = 512;

// The stages that one kernel computes, to store `root` into the buffer of `target`. The two differ
// where the root is only a piece of the target.
struct Group {
  struct Member {
    int stage;
    // Whether the kernel loads the stage from memory, in place of computing it.
    bool is_loaded;
  };

  int root;
  int target;
  Window window;
  Loop loop;
  // From the root to the earliest stage.
  std::vector<Member> members;
  // The stages whose memory it reads, through views too.
  absl::InlinedVector<int, 8> read;
};

// Gives the groups in an order in which they can run. It tells `checkpoint` how many stages it has
// looked at since the last time, and stops if that fails.
absl::StatusOr<std::vector<Group>> Partition(const Program& program, bool has_epilogues,
                                             absl::FunctionRef<absl::Status(int64_t)> checkpoint);

}  // namespace opkiln
