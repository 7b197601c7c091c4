#include "service/server.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "proto/loopback.h"
#include "service/exec/executor.h"
#include "service/metrics/http_port.h"
#include "service/rpc/rpc_server.h"
#include "service/rpc/saved_graphs.h"

namespace opkiln {
namespace {

struct Address {
  std::string host;
  int port = 0;
};

// Both listeners would take other text, and guess at what it means.
absl::StatusOr<Address> ParseAddress(absl::string_view flag, const std::string& text) {
  const size_t colon = text.rfind(':');
  int port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port < 0 || port > UINT16_MAX) {
    return InvalidArgument(flag, " is ", Quote(text), ", but must be HOST:PORT");
  }
  return Address{text.substr(0, colon), port};
}

// gRPC would remove another server's socket, and take its place.
absl::Status CheckSocketIsFree(const std::string& listen) {
  sockaddr_un address{.sun_family = AF_UNIX};
  absl::StripPrefix(listen, "unix:").copy(address.sun_path, sizeof(address.sun_path) - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
  const bool answers =
      connect(probe, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0 ||
      errno == EAGAIN;
  close(probe);
  if (!answers) return absl::OkStatus();
  return absl::UnavailableError("cannot listen on " + Quote(listen) + ": the socket is in use");
}

absl::StatusOr<rpc::Access> OpenAccess(const ServerOptions& options) {
  rpc::Access access;
  if (!options.token_file.empty()) {
    auto tokens = WatchedFiles<Tokens>::Open({options.token_file}, Tokens::Parse, options.log);
    if (!tokens.ok()) return WithContext("--token-file", tokens.status());
    if ((*tokens)->current()->empty()) return InvalidArgument("--token-file holds no token");
    access.tokens = *std::move(tokens);
  }
  if ((options.tls_cert + options.tls_key + options.tls_client_ca).empty()) return access;
  if (options.tls_cert.empty() || options.tls_key.empty()) {
    return InvalidArgument("TLS needs both --tls-cert and --tls-key");
  }
  std::vector<std::string> paths{options.tls_cert, options.tls_key};
  if (!options.tls_client_ca.empty()) paths.push_back(options.tls_client_ca);
  ASSIGN_OR_RETURN(access.certificates,
                   WatchedFiles<Certificates>::Open(paths, Certificates::Parse, options.log));
  return access;
}

}  // namespace

struct Server::Parts {
  absl::Status ServeHttp(const std::string& text) {
    ASSIGN_OR_RETURN(const Address address, ParseAddress("--metrics", text));
    const HttpPort::Pages pages{
        .metrics = [this] { return executor->metrics().Text(); },
        .healthy = [this] { return ready && executor->CheckServing().ok(); },
        .replica = executor->handles().replica()};
    ASSIGN_OR_RETURN(http, HttpPort::Open(address.host, address.port, pages));
    metrics_address = absl::StrCat(address.host, ":", http->port());
    return absl::OkStatus();
  }

  Duration drain_timeout;
  std::atomic<bool> ready = false;
  std::string grpc_address;
  std::string metrics_address;
  // They are destroyed from the last, and each needs those before it until then.
  std::unique_ptr<rpc::RpcServer> rpc;
  std::unique_ptr<Executor> executor;
  std::unique_ptr<HttpPort> http;
};

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() { parts_->rpc->Stop(parts_->drain_timeout); }

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      bool (*is_cancelled)()) {
  const bool on_socket = absl::StartsWith(options.listen, "unix:");
  ASSIGN_OR_RETURN(const Address listen,
                   on_socket ? Address() : ParseAddress("--listen", options.listen));
  if (on_socket) RETURN_IF_ERROR(CheckSocketIsFree(options.listen));
  ASSIGN_OR_RETURN(rpc::Access access, OpenAccess(options));
  auto parts = std::make_unique<Parts>();
  parts->drain_timeout = options.drain_timeout;
  ASSIGN_OR_RETURN(parts->executor, Executor::Create(options));
  if (!options.metrics.empty()) RETURN_IF_ERROR(parts->ServeHttp(options.metrics));
  if (!options.graph_dir.empty()) {
    RETURN_IF_ERROR(WithContext(
        "--graph-dir", rpc::ShareSavedGraphs(options.graph_dir, *parts->executor, is_cancelled)));
  }
  for (const auto& [name, call] : options.warmup) {
    if (is_cancelled && is_cancelled()) return absl::CancelledError("the warm-up was cancelled");
    const absl::Status status = parts->executor->CompileAhead(call).status();
    if (!status.ok()) return WithContext(name, status);
  }
  ASSIGN_OR_RETURN(parts->rpc, rpc::RpcServer::Start(options, std::move(access), *parts->executor));
  parts->ready = true;
  parts->grpc_address =
      on_socket ? options.listen : absl::StrCat(listen.host, ":", parts->rpc->port());
  if (!on_socket && !wire::IsLoopback(options.listen) && options.token_file.empty()) {
    options.log.Warn("no_tokens", {{"listen", parts->grpc_address},
                                   {"message", "listening beyond loopback without --token-file"}});
  }
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

const std::string& Server::grpc_address() const { return parts_->grpc_address; }

const std::string& Server::metrics_address() const { return parts_->metrics_address; }

}  // namespace opkiln
