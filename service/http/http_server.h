// The HTTP port of the Open Inference Protocol.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "service/access/certificates.h"
#include "service/access/gate.h"
#include "service/access/watched_files.h"
#include "service/inference/protocol.h"
#include "service/net/listener.h"

namespace opkiln::http {

// Each connection has a thread, on which its requests are read, parsed, run and answered. So no
// large body holds up another connection. Stop it before the core's threads.
class HttpServer {
 public:
  struct Settings {
    ListenAddress address;
    // Null without TLS.
    std::shared_ptr<WatchedFiles<Certificates>> certificates;
    bool asks_for_tokens = false;
    int most_connections = 0;
  };

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Settings& settings,
                                                           ServerCore& core, Gate& gate,
                                                           InferenceProtocol& protocol);
  ~HttpServer();

  // Whether no request is under way.
  bool idle() const;
  // Cancels what is left, and closes each connection.
  void Stop();

  // The listener that uses this protocol must be destroyed before this object.
  Listener::Protocol protocol();

 private:
  class Daemon;
  explicit HttpServer(std::unique_ptr<Daemon> daemon);

  std::unique_ptr<Daemon> daemon_;
};

}  // namespace opkiln::http
