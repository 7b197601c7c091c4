// The health checks: gRPC's standard service, and the Open Inference Protocol's two.
#pragma once

#include "service/rpc/handler.h"

namespace opkiln::rpc {

// gRPC's own service is invisible to reflection, and starts threads that compete with the pollers
// for the sockets. These answer for the whole server and for each of its services, need no token,
// and so take no thread.
void AddHealthMethods(Methods& methods);

}  // namespace opkiln::rpc
