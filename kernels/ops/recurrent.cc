#include "kernels/ops/families.h"

namespace opkiln {

std::vector<Operator> RecurrentOperators() { return {}; }

}  // namespace opkiln
