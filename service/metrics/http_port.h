// The HTTP port of /metrics and /healthz.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "service/net/listener.h"

struct MHD_Daemon;

namespace opkiln {

// Serves until it is destroyed, and calls its functions from its own thread.
class HttpPort {
 public:
  struct Pages {
    std::function<std::string()> metrics;
    std::function<bool()> healthy;
    // Each answer names it, so that a proxy can find where a handle lives.
    std::string replica;
  };

  static absl::StatusOr<std::unique_ptr<HttpPort>> Start(Pages pages);
  HttpPort(const HttpPort&) = delete;
  HttpPort& operator=(const HttpPort&) = delete;
  ~HttpPort();

  // The listener that uses this protocol must be destroyed before this object.
  Listener::Protocol protocol();

 private:
  explicit HttpPort(Pages pages) : pages_(std::move(pages)) {}

  Pages pages_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace opkiln
