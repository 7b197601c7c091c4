// What every RPC passes through.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "service/access/tokens.h"
#include "service/access/watched_files.h"
#include "service/host/log.h"

namespace grpc {
class ServerContext;
}  // namespace grpc

namespace opkiln::rpc {

// One RPC, as the gate knows it.
struct Visit {
  grpc::ServerContext* context = nullptr;
  absl::string_view method;
  // The client's own `x-request-id` if that is plain enough, or else a new one.
  std::string request_id;
  // The digest of its token. Empty without a token, and on a server that asks for none.
  std::string caller;
};

// Names each RPC, checks its token, and logs its failures. Thread-safe.
class Gate {
 public:
  // Without `tokens`, everybody may pass.
  Gate(std::unique_ptr<WatchedFiles<Tokens>> tokens, std::string replica, Log log)
      : tokens_(std::move(tokens)), replica_(std::move(replica)), log_(std::move(log)) {}

  // Also sets the response's headers.
  Visit Enter(grpc::ServerContext& context, absl::string_view method);

  // Ask before each call: a token may be revoked while its stream is open.
  absl::Status Check(const Visit& visit) const;

  // Logs one failed request. `call` is its id on a stream.
  void Report(const Visit& visit, const absl::Status& failure, absl::string_view op = {},
              absl::string_view call = {}) const;

 private:
  const std::unique_ptr<WatchedFiles<Tokens>> tokens_;
  const std::string replica_;
  const Log log_;
  std::atomic<uint64_t> requests_ = 0;
};

}  // namespace opkiln::rpc
