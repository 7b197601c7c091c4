// One call's share in what is made only once of its resident inputs.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "kernels/ir/plan.h"
#include "service/device/handle_table.h"

namespace opkiln {

class Preparations {
 public:
  Preparations() = default;
  // Takes what earlier calls have left in this device's memory. `residents` has an entry for each
  // input.
  Preparations(const Plan& plan, absl::Span<const std::shared_ptr<const ResidentTensor>> residents,
               const Device& device);

  // For each of the plan's preparations. It is empty if the call must make it.
  std::vector<Buffer> Found() const;
  int64_t found_bytes() const { return found_bytes_; }
  int64_t missing_bytes() const { return missing_bytes_; }

  // After a whole run: leaves what it has made for later calls, charged as cached memory.
  void Keep(absl::Span<const Buffer> buffers, Device::Reservation& reservation);

 private:
  struct Entry {
    int buffer = 0;
    // The one that holds the copy.
    std::shared_ptr<const ResidentTensor> input;
    std::string key;
    std::shared_ptr<const PreparedCopy> found;
  };

  std::vector<Entry> entries_;
  int64_t found_bytes_ = 0;
  int64_t missing_bytes_ = 0;
};

}  // namespace opkiln
