#include "kernels/ir/plan.h"

#include "kernels/tensor/status.h"

namespace opkiln {

absl::Status Describe(const Fault& fault, const std::vector<std::string>& nodes) {
  const Number index = fault.is_unsigned ? Number(static_cast<uint64_t>(fault.index)) : fault.index;
  return InvalidArgument(nodes[fault.node], ": index ", ToString(index),
                         " is out of range for an axis of size ", fault.size, "; it must be from ",
                         -fault.size, " to ", fault.size - 1);
}

}  // namespace opkiln
