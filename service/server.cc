#include "service/server.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "service/exec/resolve.h"
#include "service/exec/warming.h"
#include "service/http/http_server.h"
#include "service/local/local_server.h"
#include "service/metrics/metrics_port.h"
#include "service/net/listener.h"
#include "service/repository/repository.h"
#include "service/rpc/rpc_server.h"

namespace opkiln {
namespace {

// Each connection takes memory too, so a higher limit on open files is not used.
constexpr int64_t kMostDescriptors = 16'384;
// Each has a thread.
constexpr int kMostHttpConnections = 1024;
constexpr auto kLongestSilence = std::chrono::seconds(20);

absl::StatusOr<ListenAddress> ResolveAddress(absl::string_view flag, const std::string& text) {
  absl::StatusOr<ListenAddress> address = ListenAddress::Resolve(text);
  return address.ok() ? address : WithContext(flag, address.status());
}

bool IsAnonymous(const ServerOptions& options) {
  return options.token_file.empty() && options.tls_client_ca.empty();
}

// An address at which calls are served.
absl::StatusOr<ListenAddress> ResolveForCalls(const ServerOptions& options, absl::string_view flag,
                                              const std::string& text) {
  ASSIGN_OR_RETURN(ListenAddress address, ResolveAddress(flag, text));
  if (address.IsLocal() || !IsAnonymous(options) || options.allow_anonymous) return address;
  return InvalidArgument(flag, " is ", Quote(text),
                         ", so anyone who reaches it could call, and read or replace others' "
                         "graphs; give --token-file or --tls-client-ca, or else --allow-anonymous");
}

// Null without a file.
absl::StatusOr<std::unique_ptr<WatchedFiles<Tokens>>> OpenTokens(absl::string_view flag,
                                                                 const std::string& path,
                                                                 const Log& log) {
  if (path.empty()) return nullptr;
  auto tokens = WatchedFiles<Tokens>::Open({path}, Tokens::Parse, log);
  if (!tokens.ok()) return WithContext(flag, tokens.status());
  if ((*tokens)->current()->empty()) return InvalidArgument(flag, " holds no token");
  return tokens;
}

// Who may call, and how.
struct Access {
  // Null without TLS.
  std::shared_ptr<WatchedFiles<Certificates>> certificates;
  Gate::Rules rules;
};

absl::StatusOr<Access> OpenAccess(const ServerOptions& options) {
  Access access;
  ASSIGN_OR_RETURN(access.rules.tokens,
                   OpenTokens("--token-file", options.token_file, options.log));
  ASSIGN_OR_RETURN(access.rules.admin_tokens,
                   OpenTokens("--admin-token-file", options.admin_token_file, options.log));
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

// Compiles the calls of --warmup.
absl::Status WarmUp(const ServerOptions& options, ServerCore& core,
                    const std::function<bool()>& is_cancelled) {
  const auto check = [&] {
    return is_cancelled() ? absl::CancelledError("the warm-up was cancelled") : absl::OkStatus();
  };
  for (const auto& [name, spec] : options.warmup) {
    RETURN_IF_ERROR(check());
    const absl::StatusOr<ResolvedCall> call = AwaitResolved(core, spec, is_cancelled);
    RETURN_IF_ERROR(WithContext(name, call.status()));
    const auto found = core.cache().Await(call->request, call->planner, check);
    RETURN_IF_ERROR(WithContext(name, found.status()));
    if (!found->executable->flow || !call->request.graph) continue;
    // A flow's segments and plugins are planned only as it runs.
    const absl::StatusOr<Callee> model = core.catalogue().Await(spec.caller, spec.op, is_cancelled);
    RETURN_IF_ERROR(WithContext(name, model.status()));
    RecentCalls examples;
    examples.Note(call->request);
    Warm(core, model->graph, examples.List(), is_cancelled, KernelCache::Urgency::kCall);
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
    const auto is_idle = [this] { return rpc->idle() && local->idle() && (!http || http->idle()); };
    while (Clock::now() < deadline && !is_idle()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    repository->Stop();
    if (http) http->Stop();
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

  absl::Status ServeMetrics(const std::string& text) {
    ASSIGN_OR_RETURN(ListenAddress address, ResolveAddress("--metrics", text));
    const MetricsPort::Pages pages{.metrics = [this] { return core->metrics().Text(); },
                                   .healthy = [this] { return ready && core->CheckServing().ok(); },
                                   .replica = core->handles().replica()};
    ASSIGN_OR_RETURN(metrics, MetricsPort::Start(pages));
    absl::StatusOr<std::string> bound = listener.Listen(std::move(address), metrics->protocol());
    if (!bound.ok()) return WithContext("--metrics", bound.status());
    metrics_address = *std::move(bound);
    return absl::OkStatus();
  }

  absl::Status ServeHttp(http::HttpServer::Settings settings) {
    settings.most_connections = std::min(descriptors / 4, kMostHttpConnections);
    ASSIGN_OR_RETURN(http, http::HttpServer::Start(settings, *core, *gate, *inference));
    absl::StatusOr<std::string> bound = listener.Listen(settings.address, http->protocol());
    if (!bound.ok()) return WithContext("--http", bound.status());
    http_address = *std::move(bound);
    return absl::OkStatus();
  }

  const Duration drain_timeout;
  const int descriptors = static_cast<int>(std::min(sysconf(_SC_OPEN_MAX), kMostDescriptors));
  std::atomic<bool> ready = false;
  std::string grpc_address;
  std::string metrics_address;
  std::string http_address;
  // They are destroyed from the last, and each needs those before it until then.
  std::unique_ptr<Gate> gate;
  std::unique_ptr<local::LocalServer> local;
  std::unique_ptr<rpc::RpcServer> rpc;
  std::unique_ptr<ServerCore> core;
  std::unique_ptr<Repository> repository;
  std::unique_ptr<InferenceProtocol> inference;
  std::unique_ptr<http::HttpServer> http;
  std::unique_ptr<MetricsPort> metrics;
  Listener listener;
};

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() = default;

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      bool (*is_cancelled)()) {
  ASSIGN_OR_RETURN(const ListenAddress listen,
                   ResolveForCalls(options, "--listen", options.listen));
  ListenAddress http;
  if (!options.http.empty()) {
    ASSIGN_OR_RETURN(http, ResolveForCalls(options, "--http", options.http));
  }
  const bool is_local = listen.IsLocal() && http.IsLocal();
  ASSIGN_OR_RETURN(Access access, OpenAccess(options));
  access.rules.is_private = is_local && IsAnonymous(options);
  auto parts = std::make_unique<Parts>(options);
  ASSIGN_OR_RETURN(parts->core, ServerCore::Create(options));
  ServerCore& core = *parts->core;
  if (!options.metrics.empty()) RETURN_IF_ERROR(parts->ServeMetrics(options.metrics));
  const auto is_stopped = [=] { return is_cancelled != nullptr && is_cancelled(); };
  ASSIGN_OR_RETURN(parts->repository, Repository::Open(options, core, is_stopped));
  RETURN_IF_ERROR(WarmUp(options, core, is_stopped));
  parts->gate =
      std::make_unique<Gate>(std::move(access.rules), core.handles().replica(), options.log);
  parts->inference = std::make_unique<InferenceProtocol>(core, *parts->repository, *parts->gate);
  // Half of the descriptors stay for connections.
  parts->local = std::make_unique<local::LocalServer>(core, *parts->gate, parts->descriptors / 2);
  ASSIGN_OR_RETURN(parts->rpc,
                   rpc::RpcServer::Start(options, access.certificates, core, *parts->gate,
                                         *parts->inference, *parts->local));
  ASSIGN_OR_RETURN(parts->grpc_address,
                   parts->local->ListenBeside(parts->rpc->protocol(), listen, parts->listener));
  if (!options.http.empty())
    RETURN_IF_ERROR(parts->ServeHttp({http, access.certificates, !options.token_file.empty()}));
  parts->ready = true;
  if (!is_local && IsAnonymous(options)) {
    options.log.Warn("no_tokens", {{"listen", parts->grpc_address},
                                   {"http", parts->http_address},
                                   {"message", "serving anyone, as --allow-anonymous permits"}});
  }
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

const std::string& Server::grpc_address() const { return parts_->grpc_address; }

const std::string& Server::metrics_address() const { return parts_->metrics_address; }

const std::string& Server::http_address() const { return parts_->http_address; }

}  // namespace opkiln
