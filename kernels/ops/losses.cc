#include "kernels/ops/families.h"

namespace opkiln {

std::vector<Operator> LossOperators() { return {}; }

}  // namespace opkiln
