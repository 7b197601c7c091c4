#include "service/http/http_server.h"

#include <microhttpd.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "proto/limits.h"
#include "service/device/pace.h"
#include "service/device/rejection.h"
#include "service/host/limits.h"
#include "service/http/browsers.h"
#include "service/http/connections.h"
#include "service/http/rest_service.h"
#include "service/http/tls_sessions.h"
#include "service/request/inflate.h"

namespace opkiln::http {
namespace {

// For a request's head, and for each piece of its body.
constexpr size_t kBufferBytes = 128 * kKiB;
constexpr int64_t kLargestQuestion = 64 * kKiB;
// The largest body and the largest response fit, and so does the parsing of 64 MiB of JSON.
constexpr int64_t kLeastRoomForBodies = 640 * kMiB;
constexpr const char* kTlsVersions = "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1";

struct Peer {
  Peer(Connections& all, int descriptor) : socket(descriptor), connection(all, descriptor) {}

  bool has_gone() const {
    pollfd events{.fd = socket, .events = POLLRDHUP};
    return poll(&events, 1, 0) > 0;
  }

  const int socket;
  Connections::Connection connection;
  std::shared_ptr<const void> credentials;
  // The one that is under way.
  std::optional<Request> request;
};

Peer& PeerOf(MHD_Connection* connection) {
  return *static_cast<Peer*>(
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
}

absl::string_view HeaderOf(MHD_Connection* connection, const char* name) {
  return absl::NullSafeStringView(MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name));
}

absl::Status CheckBodySize(const Route& route, uint64_t bytes) {
  const bool has_tensors = route.endpoint == Endpoint::kModelInfer;
  const int64_t limit = has_tensors ? wire::kMaxMessageBytes : kLargestQuestion;
  if (std::cmp_less_equal(bytes, limit)) return absl::OkStatus();
  return Reject(Rejection::kTooLarge, absl::StrCat("the body of this request may have ",
                                                   FormatBytes(limit), ", but has more"));
}

absl::Status Append(Peer& peer, absl::string_view piece) {
  Request& request = *peer.request;
  const size_t bytes = request.body.size() + piece.size();
  RETURN_IF_ERROR(CheckBodySize(request.route, bytes));
  RETURN_IF_ERROR(peer.connection.Hold(static_cast<int64_t>(bytes)));
  request.body.append(piece.data(), piece.size());
  return absl::OkStatus();
}

absl::Status Decompress(Peer& peer, absl::string_view encoding) {
  if (encoding.empty() || absl::EqualsIgnoreCase(encoding, "identity")) return absl::OkStatus();
  if (!absl::EqualsIgnoreCase(encoding, "gzip") && !absl::EqualsIgnoreCase(encoding, "deflate"))
    return InvalidArgument("Content-Encoding is ", Quote(encoding),
                           ", but must be gzip or deflate");
  const std::string packed = std::exchange(peer.request->body, {});
  return Inflate({absl::string_view(packed)},
                 [&](absl::string_view piece) { return Append(peer, piece); });
}

MHD_Result Send(MHD_Connection* connection, Response response) {
  auto* body = new std::vector<Buffer>(std::move(response.body));
  std::vector<MHD_IoVec> parts;
  for (const Buffer& part : *body) parts.push_back({part.data(), static_cast<size_t>(part.size())});
  const auto release = [](void* sent) { delete static_cast<std::vector<Buffer>*>(sent); };
  MHD_Response* message = MHD_create_response_from_iovec(parts.data(), parts.size(), release, body);
  if (message == nullptr) {
    release(body);
    return MHD_NO;
  }
  for (const auto& [name, value] : response.headers)
    MHD_add_response_header(message, name.c_str(), value.c_str());
  const MHD_Result result = MHD_queue_response(connection, response.code, message);
  MHD_destroy_response(message);
  return result;
}

// The library wants a source of certificates at its start, but each session gets its own.
int HasNoCertificate() { return -1; }

}  // namespace

class HttpServer::Daemon {
 public:
  Daemon(const Settings& settings, ServerCore& core, Gate& gate, InferenceProtocol& protocol)
      : settings_(settings),
        core_(core),
        gate_(gate),
        service_(core, protocol, gate),
        connections_({.connections = settings.most_connections,
                      .bytes = std::max(UsableMemoryBytes() / 20, kLeastRoomForBodies),
                      .patience = Pace::Patience(core.stall_timeout())}) {
    if (settings.certificates) tls_.emplace(settings.certificates);
  }

  absl::Status Start() {
    const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                           MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC | (tls_ ? MHD_USE_TLS : 0);
    const auto idle = std::chrono::ceil<std::chrono::seconds>(core_.stall_timeout());
    std::vector<MHD_OptionItem> options{
        {MHD_OPTION_CONNECTION_TIMEOUT, std::min<intptr_t>(idle.count(), 1'000'000)},
        // Version 0.9.75 deadlocks when a connection that it is handed passes its own limit.
        {MHD_OPTION_CONNECTION_LIMIT, INT_MAX},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, kBufferBytes},
        {MHD_OPTION_NOTIFY_CONNECTION, reinterpret_cast<intptr_t>(&OnConnection), this},
        {MHD_OPTION_NOTIFY_COMPLETED, reinterpret_cast<intptr_t>(&OnCompleted), this}};
    if (tls_) {
      options.push_back({MHD_OPTION_HTTPS_PRIORITIES, 0, const_cast<char*>(kTlsVersions)});
      options.push_back(
          {MHD_OPTION_HTTPS_CERT_CALLBACK, 0, reinterpret_cast<void*>(&HasNoCertificate)});
    }
    options.push_back({MHD_OPTION_END});
    daemon_ = MHD_start_daemon(flags, 0, nullptr, nullptr, OnRequest, this, MHD_OPTION_ARRAY,
                               options.data(), MHD_OPTION_END);
    return daemon_ != nullptr ? absl::OkStatus()
                              : absl::InternalError("cannot start to serve HTTP");
  }

  void Adopt(int socket) {
    SocketAddress address;
    getpeername(socket, address.get(), &address.size);
    const std::lock_guard lock(mutex_);
    if (daemon_ == nullptr) {
      close(socket);
    } else {
      MHD_add_connection(daemon_, socket, address.get(), address.size);
    }
  }

  void Stop() {
    is_stopping_ = true;
    // Long enough for the calls that this cancels to be answered.
    const Time deadline = Clock::now() + std::chrono::milliseconds(250);
    while (!idle() && Clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::lock_guard lock(mutex_);
    if (daemon_ != nullptr) MHD_stop_daemon(std::exchange(daemon_, nullptr));
  }

  bool idle() const { return requests_ == 0; }

 private:
  static void OnConnection(void* daemon, MHD_Connection* connection, void** state,
                           MHD_ConnectionNotificationCode event) {
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
      delete static_cast<Peer*>(*state);
      return;
    }
    auto& self = *static_cast<Daemon*>(daemon);
    const auto about = [&](MHD_ConnectionInfoType what) {
      return MHD_get_connection_info(connection, what);
    };
    auto* peer = new Peer(self.connections_, about(MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    *state = peer;
    if (!self.tls_) return;
    peer->credentials = self.tls_->Secure(
        static_cast<gnutls_session_t>(about(MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session));
  }

  // The library calls this for the head, for each piece of the body, and once more at its end.
  static MHD_Result OnRequest(void* daemon, MHD_Connection* connection, const char* path,
                              const char* method, const char* /*version*/, const char* piece,
                              size_t* piece_size, void** /*state*/) {
    auto& self = *static_cast<Daemon*>(daemon);
    Peer& peer = PeerOf(connection);
    peer.connection.AwaitClient();
    if (!peer.request) {
      self.Begin(connection, peer, method, path);
      // Any other client reads no answer until it has sent its body, which is then dropped.
      const bool waits = absl::EqualsIgnoreCase(HeaderOf(connection, "Expect"), "100-continue");
      if (peer.request->checked.ok() || !waits) return MHD_YES;
    } else if (*piece_size > 0) {
      const absl::string_view bytes(piece, std::exchange(*piece_size, 0));
      if (peer.request->checked.ok()) Receive(peer, bytes);
      return MHD_YES;
    }
    peer.connection.AwaitServer();
    Response response = self.Answer(connection, peer, method);
    peer.connection.AwaitClient();
    return Send(connection, std::move(response));
  }

  static void OnCompleted(void* daemon, MHD_Connection* connection, void** /*state*/,
                          MHD_RequestTerminationCode /*how*/) {
    Peer& peer = PeerOf(connection);
    if (!peer.request) return;
    peer.request.reset();
    peer.connection.Hold(0).IgnoreError();
    peer.connection.AwaitClient();
    --static_cast<Daemon*>(daemon)->requests_;
  }

  static void Receive(Peer& peer, absl::string_view piece) {
    peer.request->checked = Append(peer, piece);
    if (peer.request->checked.ok()) return;
    std::string().swap(peer.request->body);
    peer.connection.Hold(0).IgnoreError();
  }

  void Begin(MHD_Connection* connection, Peer& peer, absl::string_view method, const char* path) {
    ++requests_;
    const auto header = [&](const char* name) { return HeaderOf(connection, name); };
    const absl::StatusOr<Route> route = Route::Match(path);
    Request& request = peer.request.emplace(
        Request{.route = route.value_or(Route{Endpoint::kServerMetadata, method, "HTTP"}),
                .peer = PeerName(peer.socket),
                .json_length = std::string(header(kJsonLengthHeader)),
                .hold = [&peer](int64_t bytes) { return peer.connection.Hold(bytes); }});
    request.info = gate_.Enter(request.route.name, {header("Authorization"), header("X-Request-Id"),
                                                    header("traceparent")});
    request.info.is_cancelled = [this, &peer] { return is_stopping_ || peer.has_gone(); };
    absl::Status& checked = request.checked;
    if (!settings_.asks_for_tokens) {
      const bool checks_host =
          settings_.address.IsLocal() && settings_.address.path.empty() && !tls_;
      checked = CheckNotFromPage({header("Host"), header("Origin"), header("Sec-Fetch-Site")},
                                 checks_host ? WithoutPort(settings_.address.text) : "");
    }
    if (request.route.needs_token()) checked.Update(gate_.Check(request.info));
    checked.Update(route.status());
    if (uint64_t bytes = 0; absl::SimpleAtoi(header("Content-Length"), &bytes))
      checked.Update(CheckBodySize(request.route, bytes));
  }

  Response Answer(MHD_Connection* connection, Peer& peer, absl::string_view method) {
    Request& request = *peer.request;
    const absl::string_view wanted = request.route.method;
    const bool is_wrong_method =
        request.checked.ok() && method != wanted && (method != "HEAD" || wanted != "GET");
    if (is_wrong_method)
      request.checked = InvalidArgument("this path takes ", wanted, ", not ", Quote(method));
    // The token may have been revoked while the body was on its way.
    if (request.route.needs_token()) request.checked.Update(gate_.Check(request.info));
    if (request.checked.ok())
      request.checked = Decompress(peer, HeaderOf(connection, "Content-Encoding"));
    Response response = service_.Answer(request);
    if (is_wrong_method) {
      response.code = MHD_HTTP_METHOD_NOT_ALLOWED;
      response.headers.emplace_back("Allow", wanted);
    }
    response.headers.emplace_back("X-Request-Id", request.info.request_id);
    response.headers.emplace_back("X-Content-Type-Options", "nosniff");
    response.headers.emplace_back("opkiln-replica", core_.handles().replica());
    if (!core_.CheckServing().ok()) response.headers.emplace_back("Connection", "close");
    return response;
  }

  const Settings settings_;
  ServerCore& core_;
  Gate& gate_;
  RestService service_;
  Connections connections_;
  std::optional<TlsSessions> tls_;
  std::atomic<int> requests_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::mutex mutex_;
  MHD_Daemon* daemon_ = nullptr;
};

HttpServer::HttpServer(std::unique_ptr<Daemon> daemon) : daemon_(std::move(daemon)) {}

HttpServer::~HttpServer() { Stop(); }

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Settings& settings,
                                                              ServerCore& core, Gate& gate,
                                                              InferenceProtocol& protocol) {
  auto daemon = std::make_unique<Daemon>(settings, core, gate, protocol);
  RETURN_IF_ERROR(daemon->Start());
  return std::unique_ptr<HttpServer>(new HttpServer(std::move(daemon)));
}

bool HttpServer::idle() const { return daemon_->idle(); }

void HttpServer::Stop() { daemon_->Stop(); }

Listener::Protocol HttpServer::protocol() {
  return {.has_spoken = [](absl::string_view bytes) { return !bytes.empty(); },
          .adopt = [this](int socket, int /*listening*/) { daemon_->Adopt(socket); }};
}

}  // namespace opkiln::http
