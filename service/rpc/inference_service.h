// The Open Inference Protocol over gRPC.
#pragma once

#include "service/inference/protocol.h"
#include "service/rpc/handler.h"

namespace opkiln::rpc {

// As with KilnService, pollers serve the two RPCs that run calls. ServerLive and ServerReady are
// among the health checks. `protocol` must outlive the methods' handlers.
void AddInferenceMethods(InferenceProtocol& protocol, Methods& methods);

}  // namespace opkiln::rpc
