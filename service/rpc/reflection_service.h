// gRPC's server reflection, as v1 and as v1alpha, which older tools still ask for.
#pragma once

#include "service/rpc/handler.h"

namespace opkiln::rpc {

// Describes the services of `methods`. gRPC's own reflection cannot be put behind the gate.
void AddReflectionMethods(Methods& methods);

}  // namespace opkiln::rpc
