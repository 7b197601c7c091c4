// The gRPC port.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "service/access/certificates.h"
#include "service/access/tokens.h"
#include "service/access/watched_files.h"
#include "service/exec/server_core.h"
#include "service/net/listener.h"

namespace opkiln::rpc {

// Who may call, and how. Either may be null.
struct Access {
  std::unique_ptr<WatchedFiles<Certificates>> certificates;
  std::unique_ptr<WatchedFiles<Tokens>> tokens;
};

// Serves Kiln, the Open Inference Protocol, health and reflection. Stop it, then destroy the
// core, then destroy it: the core's threads post to its loops until they end.
class RpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const ServerOptions& options,
                                                          Access access, ServerCore& core);
  ~RpcServer();

  // Refuses new calls, and gives open ones `timeout` to finish.
  void Stop(Duration timeout);

  // The listener that uses this protocol must be destroyed before this object.
  Listener::Protocol protocol();

 private:
  struct Parts;
  explicit RpcServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace opkiln::rpc
