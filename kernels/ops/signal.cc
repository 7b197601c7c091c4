#include "kernels/ops/families.h"

namespace opkiln {

std::vector<Operator> SignalOperators() { return {}; }

}  // namespace opkiln
