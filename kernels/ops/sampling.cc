#include "kernels/ops/families.h"

namespace opkiln {

std::vector<Operator> SamplingOperators() { return {}; }

}  // namespace opkiln
