// The gRPC port.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "service/access/certificates.h"
#include "service/access/gate.h"
#include "service/access/watched_files.h"
#include "service/exec/server_core.h"
#include "service/inference/protocol.h"
#include "service/local/local_server.h"
#include "service/net/listener.h"

namespace opkiln::rpc {

// Serves Kiln, the Open Inference Protocol, health and reflection.
//
// Stop it before the core, and destroy it after: the core's threads post to its loops until they
// end.
class RpcServer {
 public:
  // Without `certificates` there is no TLS.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      const ServerOptions& options, std::shared_ptr<WatchedFiles<Certificates>> certificates,
      ServerCore& core, Gate& gate, InferenceProtocol& inference, local::LocalServer& local);
  ~RpcServer();

  // After the core has begun to drain: ends each stream once it has no call.
  void Drain();
  bool idle() const;
  // Cancels what is left.
  void Stop();
  // After the core's jobs have ended: takes their calls back.
  void RunPosted();

  // The listener that uses this protocol must be destroyed before this object.
  Listener::Protocol protocol();

 private:
  struct Parts;
  explicit RpcServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace opkiln::rpc
