#include "kernels/ir/plan.h"

#include "kernels/ir/leeway.h"
#include "kernels/tensor/status.h"

namespace opkiln {

absl::Status Describe(const Fault& fault, const std::vector<std::string>& nodes) {
  if (fault.node == Fault::kGuard) return WrongGuess();
  // An operator that takes no negative index checks it as unsigned.
  const std::string index =
      fault.is_unsigned && fault.index < 0
          ? absl::StrCat(static_cast<uint64_t>(fault.index), " (as int64, ", fault.index, ")")
          : absl::StrCat(fault.index);
  return InvalidArgument(nodes[fault.node], ": index ", index,
                         " is out of range for an axis of size ", fault.size, "; it must be from ",
                         fault.is_unsigned ? 0 : -fault.size, " to ", fault.size - 1);
}

}  // namespace opkiln
