// Memory for tensors.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/tensor/buffer.h"
#include "service/host/clock.h"

namespace opkiln {

// Reuses large buffers, since the first touch of fresh memory costs more than a kernel does.
// Thread-safe. A buffer may outlive its pool.
class BufferPool {
 public:
  // Idle buffers are given up to keep all that is mapped within `budget_bytes`.
  explicit BufferPool(int64_t budget_bytes);

  // The bytes are whatever their last user left.
  absl::StatusOr<Buffer> Allocate(int64_t bytes);

  // Buffers that lie side by side, so that the small ones are in huge pages too. Each gives its
  // own pages back to the system when it goes.
  absl::StatusOr<std::vector<Buffer>> AllocateTogether(const std::vector<int64_t>& sizes);

  // Gives buffers that have been idle since `cutoff` back to the system.
  void Trim(Time cutoff);

  int64_t mapped_bytes() const;

 private:
  class Mapping;
  class FreeList;
  std::shared_ptr<FreeList> free_list_;
};

// Gives the whole pages inside `buffer` back to the system, and their contents with them.
void DiscardPages(const Buffer& buffer);

}  // namespace opkiln
