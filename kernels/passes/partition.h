// Decides which stages go to memory, and which are computed on the way.
#pragma once

#include <vector>

#include "kernels/ir/kernel.h"
#include "kernels/ir/program.h"

namespace opkiln {

// Fusion stops at about this many stages. Past it, saving one more trip through memory gains
// little, while LLVM's time grows faster than the kernel.
inline constexpr int kMostFusedStages = 512;

// The stages that one kernel computes, to store `root` into the buffer of `target`. The two differ
// where the root is only a piece of the target.
struct Group {
  int root;
  int target;
  Window window;
  Loop loop;
  std::vector<bool> computed;
  // The stages that it loads in place of computing them.
  std::vector<int> loaded;
  // The owners of all the memory that it reads, through views too.
  std::vector<int> read;
};

// In an order in which they can run.
std::vector<Group> Partition(const Program& program, bool has_epilogues);

}  // namespace opkiln
