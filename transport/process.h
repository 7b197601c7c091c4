// Process-wide settings that the wire's speed depends on.
#pragma once

namespace opkiln::transport {

// Keeps malloc from returning each large message's memory to the system, and turns off Abseil's
// deadlock detection, which triples the cost of gRPC's locks. A current gRPC would read sockets on
// threads of its own, which costs each message a wake-up, so it is told to leave that to the thread
// that waits. Call it first in `main`: a library must not decide this for its host.
void TuneProcess();

}  // namespace opkiln::transport
