#include "kernels/ops/families.h"

namespace opkiln {

std::vector<Operator> RandomOperators() { return {}; }

}  // namespace opkiln
