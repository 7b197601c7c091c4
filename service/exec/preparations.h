// What one call finds, and leaves, of the buffers that follow from resident inputs alone.
#pragma once

#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "kernels/ir/buffers.h"
#include "service/device/handle_table.h"

namespace opkiln {

// Each copy is kept with its own tensor, behind that tensor's lock. So that a warm call need not
// take one for each weight, a call that has found all its copies leaves a list of them with the
// first tensor. Such a list is only a hint: a copy is used only if it is the very one that was
// asked for.
class Preparations {
 public:
  Preparations() = default;
  // Takes what earlier calls have left in this device's memory. `residents` has an entry for each
  // input. They and `memory` must outlive this.
  Preparations(const BufferAssignment& memory,
               absl::Span<const std::shared_ptr<const ResidentTensor>> residents,
               const Device& device);

  // A buffer for each preparation, which is empty if the call must make it.
  std::vector<Buffer> Found() const;
  int64_t found_bytes() const { return found_bytes_; }
  int64_t missing_bytes() const { return missing_bytes_; }

  // How many copies it had to look for under a lock.
  int searches() const { return searches_; }

  // After a whole run: leaves what it has made for later calls, charged as cached memory.
  void Keep(absl::Span<const Buffer> buffers, Device::Reservation& reservation);

 private:
  struct Entry {
    const BufferAssignment::Preparation* preparation;
    // The copies of its largest input, among which it is kept.
    PreparedCopies* home;
    PreparedCopy::Origin origin;
    std::shared_ptr<const PreparedCopy> found;
  };

  void FollowHints();
  void SearchForTheRest();

  std::vector<Entry> entries_;
  int searches_ = 0;
  int64_t found_bytes_ = 0;
  int64_t missing_bytes_ = 0;
};

}  // namespace opkiln
