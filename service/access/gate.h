// What every request passes through, whatever its transport.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "service/access/tokens.h"
#include "service/access/watched_files.h"
#include "service/host/log.h"

namespace opkiln {

// Who asks, and for what.
struct RequestInfo {
  absl::string_view method;
  // The client's own `x-request-id` if that is plain enough, or else a new one.
  std::string request_id;
  // The digest of its token. Empty without a token, and on a server that asks for none.
  std::string caller;
  // Likewise on a server that has administrators' tokens.
  std::string admin;
  // Its `traceparent`, if that is well formed, and whether that says that the trace is sampled.
  std::string traceparent;
  bool is_sampled = false;
  // A transport that serves the request on a thread of its own says here whether the client has
  // gone or the deadline has passed.
  std::function<bool()> is_cancelled = [] { return false; };
};

// Names each request, checks its token before any message is read, and logs its failures.
// Thread-safe.
class Gate {
 public:
  struct Rules {
    // Without these, everybody may pass.
    std::unique_ptr<WatchedFiles<Tokens>> tokens;
    // These pass too, and may change what others are served.
    std::unique_ptr<WatchedFiles<Tokens>> admin_tokens;
    // Whether only this host reaches the server, and it tells no callers apart. Without
    // administrators' tokens, each caller is then an administrator.
    bool is_private = false;
  };

  // The values of the request's headers, which are empty if it has none.
  struct Headers {
    absl::string_view authorization;
    absl::string_view request_id;
    absl::string_view traceparent;
  };

  // Where a request ended.
  struct Site {
    // The client's address.
    absl::string_view peer;
    absl::string_view op;
    absl::string_view model;
    // The call's id on its stream.
    absl::string_view call;
    std::optional<Duration> elapsed;
  };

  Gate(Rules rules, std::string replica, Log log)
      : rules_(std::move(rules)), replica_(std::move(replica)), log_(std::move(log)) {}

  RequestInfo Enter(absl::string_view method, const Headers& headers);

  // Ask before each call: a token may be revoked while its stream is open.
  absl::Status Check(const RequestInfo& request) const;
  absl::Status CheckAdmin(const RequestInfo& request) const;

  // Whether the log has a line for a call that ended so: it failed, or its trace is sampled.
  static bool Reports(const RequestInfo& request, const absl::Status& status) {
    return !status.ok() || request.is_sampled;
  }
  void Report(const RequestInfo& request, const absl::Status& status, const Site& site) const;

 private:
  bool HasAdminToken(const RequestInfo& request) const;

  const Rules rules_;
  const std::string replica_;
  const Log log_;
  std::atomic<uint64_t> requests_ = 0;
};

}  // namespace opkiln
