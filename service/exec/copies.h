// Tensors to copy between a client's memory and the server's.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/ir/window.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"
#include "service/host/workers.h"

namespace opkiln {

// A list of copies, in pieces that workers can share. Only Cancel may be called while they run.
class Copies {
 public:
  // Fills `to` with the dense form of a tensor, which walks `from` by `view` if it has one.
  void Add(const TensorDesc& desc, Buffer from, const std::optional<Window>& view, Buffer to);

  // Whether they are too short to be worth a worker.
  bool is_brief() const { return pieces_ <= kMostBriefPieces; }
  // Either of these runs them. The job has no `done`.
  void RunHere() const { Run(0, pieces_); }
  Workers::Job AsJob() const;
  void Cancel() { cancelled_ = true; }
  void Clear();

 private:
  static constexpr int64_t kMostBriefPieces = 4;

  struct Copy {
    TensorDesc desc;
    Buffer from;
    std::optional<Window> view;
    Buffer to;
    // The number of its first piece.
    int64_t first_piece = 0;
  };

  void Run(int64_t begin, int64_t end) const;

  std::vector<Copy> copies_;
  int64_t pieces_ = 0;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace opkiln
