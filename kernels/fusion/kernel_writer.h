// Turns groups of stages into kernels.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "kernels/fusion/partition.h"
#include "kernels/ir/buffers.h"

namespace opkiln {

// Appends a kernel for each group, and a buffer for each stage that goes to memory. Neighbouring
// groups share one kernel if they have the same loop and a stage in common.
class KernelWriter {
 public:
  // The slot of each of the program's loads must be a buffer of `memory`.
  KernelWriter(const Program& program, std::vector<Kernel>& kernels, BufferAssignment& memory)
      : program_(program), kernels_(kernels), memory_(memory) {}

  absl::Status Write(const Group& group);

  // The buffer that holds stage `id`, which is added if it is new.
  int BufferOf(int id);

 private:
  bool CanJoinLast(const Group& group) const;
  absl::Status AddComputed(int id);
  void AddLoad(int id);
  void AddStore(const Group& group);
  Window Walk(const Window& window, const Shape& shape) const;

  const Program& program_;
  std::vector<Kernel>& kernels_;
  BufferAssignment& memory_;
  // The buffer of each stage that has one.
  absl::flat_hash_map<int, int> buffers_;
  // The expression of each stage in the last kernel, and the earliest stage that it stores.
  absl::flat_hash_map<int, int> exprs_;
  int first_target_ = 0;
};

}  // namespace opkiln
