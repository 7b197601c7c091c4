#include "kernels/ops/families.h"

namespace opkiln {

std::vector<Operator> QuantisedOperators() { return {}; }

}  // namespace opkiln
