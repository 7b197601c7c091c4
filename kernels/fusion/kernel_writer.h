// Turns groups of stages into kernels.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/fusion/partition.h"
#include "kernels/ir/buffers.h"

namespace opkiln {

// Appends a kernel for each group, and a buffer for each stage that goes to memory. Neighbouring
// groups share one kernel if they have the same loop and a stage in common.
class KernelWriter {
 public:
  // The slot of each of the program's loads must be a buffer of `memory`.
  // With `joins_pieces`, so do pieces of one target that it walks alike, if they share work.
  KernelWriter(const Program& program, std::vector<Kernel>& kernels, BufferAssignment& memory,
               bool joins_pieces = false)
      : program_(program),
        kernels_(kernels),
        memory_(memory),
        joins_pieces_(joins_pieces),
        places_(program.stages.size()) {}

  absl::Status Write(const Group& group);

  // The buffer that holds stage `id`, which is added if it is new.
  int BufferOf(int id);

 private:
  // Where a stage is.
  struct Place {
    std::optional<int> buffer;
    // The latest kernel that has it, counting from 1, and its expression there.
    int kernel = 0;
    int expr = 0;
  };

  bool IsInLast(int id) const { return places_[id].kernel == written_; }
  void AddExpr(int id, Expr expr);
  bool CanJoinLast(const Group& group) const;
  absl::Status AddComputed(int id);
  void AddLoad(int id);
  void AddStore(const Group& group);
  Window Walk(const Window& window, const Shape& shape) const;

  const Program& program_;
  std::vector<Kernel>& kernels_;
  BufferAssignment& memory_;
  const bool joins_pieces_;
  std::vector<Place> places_;
  int written_ = 0;
  // Of the last kernel: how many stages it has, and the earliest that it stores.
  int stages_ = 0;
  int first_target_ = 0;
  Shape first_strides_;
};

}  // namespace opkiln
