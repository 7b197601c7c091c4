#include "service/metrics/metrics_port.h"

#include <microhttpd.h>

#include <climits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace opkiln {
namespace {

constexpr unsigned kIdleSeconds = 5;

struct Page {
  unsigned code;
  std::string text;
};

Page Find(const MetricsPort::Pages& pages, absl::string_view path) {
  if (path == "/metrics") return {MHD_HTTP_OK, pages.metrics()};
  if (path != "/healthz") return {MHD_HTTP_NOT_FOUND, "the pages are /metrics and /healthz\n"};
  if (pages.healthy()) return {MHD_HTTP_OK, "serving\n"};
  return {MHD_HTTP_SERVICE_UNAVAILABLE, "not serving\n"};
}

// It answers without reading a body, and closes, so that no connection stays here.
MHD_Result Answer(void* state, MHD_Connection* connection, const char* path, const char* /*method*/,
                  const char* /*version*/, const char* /*body*/, size_t* /*body_size*/,
                  void** /*request_state*/) {
  const auto& pages = *static_cast<const MetricsPort::Pages*>(state);
  Page page = Find(pages, path);
  MHD_Response* response =
      MHD_create_response_from_buffer(page.text.size(), page.text.data(), MHD_RESPMEM_MUST_COPY);
  MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  MHD_add_response_header(response, "opkiln-replica", pages.replica.c_str());
  MHD_add_response_header(response, "Connection", "close");
  const MHD_Result result = MHD_queue_response(connection, page.code, response);
  MHD_destroy_response(response);
  return result;
}

bool HasWholeHead(absl::string_view request) {
  // HTTP lets any number of blank lines come first.
  request = absl::StripLeadingAsciiWhitespace(request);
  return absl::StrContains(request, "\n\r\n") || absl::StrContains(request, "\n\n");
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsPort>> MetricsPort::Start(Pages pages) {
  std::unique_ptr<MetricsPort> http(new MetricsPort(std::move(pages)));
  constexpr unsigned kFlags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC;
  // The listener bounds connections. Version 0.9.75 deadlocks when one passes its own limit.
  http->daemon_ = MHD_start_daemon(kFlags, 0, nullptr, nullptr, Answer, &http->pages_,
                                   MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,
                                   MHD_OPTION_CONNECTION_LIMIT, INT_MAX, MHD_OPTION_END);
  if (http->daemon_ == nullptr) return absl::ErrnoToStatus(errno, "cannot start to serve HTTP");
  return http;
}

MetricsPort::~MetricsPort() { MHD_stop_daemon(daemon_); }

Listener::Protocol MetricsPort::protocol() {
  const auto adopt = [this](int socket, int /*listening*/) {
    SocketAddress peer;
    getpeername(socket, peer.get(), &peer.size);
    MHD_add_connection(daemon_, socket, peer.get(), peer.size);
  };
  return {.has_spoken = HasWholeHead, .adopt = adopt, .is_vital = true};
}

}  // namespace opkiln
