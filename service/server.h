// The whole service: the core, the folders and the ports, wired together.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "service/options.h"

namespace opkiln {

// Serves from Start until it is destroyed. The destructor drains: health turns to not serving,
// new calls are refused, and open ones get `drain_timeout` to finish.
class Server {
 public:
  // A bad option is INVALID_ARGUMENT, and a port that cannot be opened is UNAVAILABLE.
  // The warm-up ends with CANCELLED once `is_cancelled` says so.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       bool (*is_cancelled)() = nullptr);
  ~Server();

  // Where it listens, with the real port.
  const std::string& grpc_address() const;
  // Likewise, or empty for a port that is off.
  const std::string& metrics_address() const;
  const std::string& http_address() const;

 private:
  struct Parts;
  explicit Server(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace opkiln
