// What every request passes through, whatever its transport.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "service/access/tokens.h"
#include "service/access/watched_files.h"
#include "service/host/log.h"

namespace opkiln {

// Who asks, and for what.
struct RequestInfo {
  bool is_cancelled() const { return cancelled != nullptr && *cancelled; }

  absl::string_view method;
  // The client's own `x-request-id` if that is plain enough, or else a new one.
  std::string request_id;
  // The digest of its token. Empty without a token, and on a server that asks for none.
  std::string caller;
  // A transport that serves the request on a thread of its own sets this flag when the client has
  // gone or the deadline has passed.
  const std::atomic<bool>* cancelled = nullptr;
};

// Names each request, checks its token, and logs its failures. Thread-safe.
class Gate {
 public:
  // The values of the request's headers, which are empty if it has none.
  struct Headers {
    absl::string_view authorization;
    absl::string_view request_id;
  };

  // Where a request failed.
  struct Site {
    // The client's address.
    absl::string_view peer;
    absl::string_view op;
    // The call's id on its stream.
    absl::string_view call;
  };

  // Without `tokens`, everybody may pass.
  Gate(std::unique_ptr<WatchedFiles<Tokens>> tokens, std::string replica, Log log)
      : tokens_(std::move(tokens)), replica_(std::move(replica)), log_(std::move(log)) {}

  RequestInfo Enter(absl::string_view method, const Headers& headers);

  // Ask before each call: a token may be revoked while its stream is open.
  absl::Status Check(const RequestInfo& request) const;

  void Report(const RequestInfo& request, const absl::Status& failure, const Site& site) const;

 private:
  const std::unique_ptr<WatchedFiles<Tokens>> tokens_;
  const std::string replica_;
  const Log log_;
  std::atomic<uint64_t> requests_ = 0;
};

}  // namespace opkiln
