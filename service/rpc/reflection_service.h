// gRPC's server reflection.
#pragma once

#include "service/rpc/handler.h"

namespace opkiln::rpc {

// Describes the services of `methods`. gRPC's own reflection cannot be put behind the gate.
void AddReflectionMethod(Methods& methods);

}  // namespace opkiln::rpc
