// Where a server's log lines go.
#pragma once

#include "service/host/log.h"

namespace opkiln::cli {

// Writes to standard error from a thread of its own, so that a slow reader holds up no call. When
// too many lines wait, the oldest are dropped, and a later line says how many. Lines that still
// wait are written when the last copy is destroyed, unless the reader has stalled, which delays the
// exit by 2 s at most.
//
// docs/operations.md lists the events that need attention. The others are serving, draining and
// stopped; reloaded, for tokens and certificates; model_ready, when a version becomes the default;
// model_loaded, when one loads on demand; model_unloaded and model_removed; and plugin_ready and
// plugin_removed.
Log OpenServerLog();

// From now on, what gRPC and protobuf report goes to that log. Without one it is dropped, since a
// command's own error names the cause.
void CatchLibraryLogs();

}  // namespace opkiln::cli
