#include "kernels/ops/families.h"

namespace opkiln {

std::vector<Operator> FusedAttentionOperators() { return {}; }

}  // namespace opkiln
