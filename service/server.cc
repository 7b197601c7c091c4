#include "service/server.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "service/exec/resolve.h"
#include "service/local/local_server.h"
#include "service/metrics/http_port.h"
#include "service/models/graph_folder.h"
#include "service/net/listener.h"
#include "service/rpc/rpc_server.h"

namespace opkiln {
namespace {

// Each connection takes memory too, so a higher limit on open files is not used.
constexpr int64_t kMostDescriptors = 16'384;
constexpr auto kLongestSilence = std::chrono::seconds(20);

absl::StatusOr<ListenAddress> ResolveAddress(absl::string_view flag, const std::string& text) {
  absl::StatusOr<ListenAddress> address = ListenAddress::Resolve(text);
  return address.ok() ? address : WithContext(flag, address.status());
}

bool IsOpenToAnyone(const ServerOptions& options, const ListenAddress& address) {
  return !address.IsLocal() && options.token_file.empty() && options.tls_client_ca.empty();
}

// Who may call, and how. Either may be null.
struct Access {
  std::unique_ptr<WatchedFiles<Certificates>> certificates;
  std::unique_ptr<WatchedFiles<Tokens>> tokens;
};

absl::StatusOr<Access> OpenAccess(const ServerOptions& options) {
  Access access;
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

// Loads the folder of graphs, and compiles the calls of the warm-up.
absl::Status WarmUp(const ServerOptions& options, ServerCore& core,
                    const std::function<bool()>& is_cancelled) {
  if (!options.graph_dir.empty()) {
    RETURN_IF_ERROR(WithContext("--graph-dir", ShareSavedGraphs(options.graph_dir, core.loader(),
                                                                core.catalogue(), is_cancelled)));
  }
  const auto check = [&] {
    return is_cancelled() ? absl::CancelledError("the warm-up was cancelled") : absl::OkStatus();
  };
  for (const auto& [name, spec] : options.warmup) {
    RETURN_IF_ERROR(check());
    const absl::StatusOr<ResolvedCall> call = Resolve(core, spec);
    RETURN_IF_ERROR(WithContext(name, call.status()));
    RETURN_IF_ERROR(
        WithContext(name, core.cache().Await(call->request, call->planner, check).status()));
  }
  return absl::OkStatus();
}

}  // namespace

struct Server::Parts {
  explicit Parts(const ServerOptions& options)
      : drain_timeout(options.drain_timeout), listener(descriptors, kLongestSilence, options.log) {}
  ~Parts() {
    if (rpc != nullptr) Stop();
  }

  // Refuses new calls, and gives open ones a while to finish.
  void Stop() const {
    core->Drain();
    rpc->Drain();
    local->Drain();
    // The port stays open meanwhile, so that health checks see the drain.
    const Time deadline = Clock::now() + drain_timeout;
    while (Clock::now() < deadline && !(rpc->idle() && local->idle())) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    local->Stop();
    rpc->Stop();
    // A job that was cut off still hands its call back, and that must die before its device.
    // Flows go first, since they wait for the others.
    core->interpreters().Finish();
    core->workers().Finish();
    core->simulators().Finish();
    rpc->RunPosted();
    local->RunPosted();
  }

  absl::Status ServeHttp(const std::string& text) {
    ASSIGN_OR_RETURN(ListenAddress address, ResolveAddress("--metrics", text));
    const HttpPort::Pages pages{.metrics = [this] { return core->metrics().Text(); },
                                .healthy = [this] { return ready && core->CheckServing().ok(); },
                                .replica = core->handles().replica()};
    ASSIGN_OR_RETURN(http, HttpPort::Start(pages));
    absl::StatusOr<std::string> bound = listener.Listen(std::move(address), http->protocol());
    if (!bound.ok()) return WithContext("--metrics", bound.status());
    metrics_address = *std::move(bound);
    return absl::OkStatus();
  }

  const Duration drain_timeout;
  const int descriptors = static_cast<int>(std::min(sysconf(_SC_OPEN_MAX), kMostDescriptors));
  std::atomic<bool> ready = false;
  std::string grpc_address;
  std::string metrics_address;
  // They are destroyed from the last, and each needs those before it until then.
  std::unique_ptr<Gate> gate;
  std::unique_ptr<local::LocalServer> local;
  std::unique_ptr<rpc::RpcServer> rpc;
  std::unique_ptr<ServerCore> core;
  std::unique_ptr<HttpPort> http;
  Listener listener;
};

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() = default;

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      bool (*is_cancelled)()) {
  ASSIGN_OR_RETURN(const ListenAddress listen, ResolveAddress("--listen", options.listen));
  if (IsOpenToAnyone(options, listen) && !options.allow_anonymous) {
    return InvalidArgument(
        "--listen is ", Quote(options.listen),
        ", so anyone who reaches it could call, and read or replace others' "
        "graphs; give --token-file or --tls-client-ca, or else --allow-anonymous");
  }
  ASSIGN_OR_RETURN(Access access, OpenAccess(options));
  auto parts = std::make_unique<Parts>(options);
  ASSIGN_OR_RETURN(parts->core, ServerCore::Create(options));
  if (!options.metrics.empty()) RETURN_IF_ERROR(parts->ServeHttp(options.metrics));
  RETURN_IF_ERROR(WarmUp(options, *parts->core, [=] { return is_cancelled && is_cancelled(); }));
  ServerCore& core = *parts->core;
  parts->gate =
      std::make_unique<Gate>(std::move(access.tokens), core.handles().replica(), options.log);
  // Half of the descriptors stay for connections.
  parts->local = std::make_unique<local::LocalServer>(core, *parts->gate, parts->descriptors / 2);
  ASSIGN_OR_RETURN(parts->rpc, rpc::RpcServer::Start(options, std::move(access.certificates), core,
                                                     *parts->gate, *parts->local));
  ASSIGN_OR_RETURN(parts->grpc_address,
                   parts->local->ListenBeside(parts->rpc->protocol(), listen, parts->listener));
  parts->ready = true;
  if (IsOpenToAnyone(options, listen)) {
    options.log.Warn("no_tokens", {{"listen", parts->grpc_address},
                                   {"message", "serving anyone, as --allow-anonymous permits"}});
  }
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

const std::string& Server::grpc_address() const { return parts_->grpc_address; }

const std::string& Server::metrics_address() const { return parts_->metrics_address; }

}  // namespace opkiln
