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
class MetricsPort {
 public:
  struct Pages {
    std::function<std::string()> metrics;
    std::function<bool()> healthy;
    // Each answer names it, so that a proxy can find where a handle lives.
    std::string replica;
  };

  static absl::StatusOr<std::unique_ptr<MetricsPort>> Start(Pages pages);
  MetricsPort(const MetricsPort&) = delete;
  MetricsPort& operator=(const MetricsPort&) = delete;
  ~MetricsPort();

  // The listener that uses this protocol must be destroyed before this object.
  Listener::Protocol protocol();

 private:
  explicit MetricsPort(Pages pages) : pages_(std::move(pages)) {}

  Pages pages_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace opkiln
