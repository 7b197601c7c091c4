#include "kernels/ops/families.h"

namespace opkiln {

std::vector<Operator> LayerOperators() { return {}; }

}  // namespace opkiln
