#include "kernels/ops/families.h"

namespace opkiln {

std::vector<Operator> FusedOperators() { return {}; }

}  // namespace opkiln
