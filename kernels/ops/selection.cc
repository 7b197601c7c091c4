#include "kernels/ops/families.h"

namespace opkiln {

std::vector<Operator> SelectionOperators() { return {}; }

}  // namespace opkiln
