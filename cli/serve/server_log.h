// Where a server's log lines go.
#pragma once

#include "service/host/log.h"

namespace opkiln::cli {

// Writes to standard error from a thread of its own, so that a slow reader holds up no call. When
// too many lines wait, the oldest are dropped, and a later line says how many. Lines that still
// wait are written when the last copy is destroyed, unless the reader has stalled.
Log OpenServerLog();

// From now on, what gRPC and protobuf report goes to that log. Without one it is dropped, since a
// command's own error names the cause.
void CatchLibraryLogs();

}  // namespace opkiln::cli
