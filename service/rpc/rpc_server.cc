#include "service/rpc/rpc_server.h"

#include <algorithm>

#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "proto/frame.h"
#include "service/rpc/health_service.h"
#include "service/rpc/inference_service.h"
#include "service/rpc/kiln_service.h"
#include "service/rpc/reflection_service.h"
#include "service/rpc/tls.h"

namespace opkiln::rpc {
namespace {

void SetTransportOptions(const ServerOptions& options, grpc::ServerBuilder& builder) {
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, options.adaptive_windows ? 1 : 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 2 * wire::kFrameBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, wire::kFrameBytes);
  builder.SetMaxReceiveMessageSize(wire::kMaxMessageBytes);
  // Handlers decompress, and stop at their limits.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);
  // Find clients that vanished, and let clients look for the server without earning a GOAWAY.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
}

}  // namespace

struct RpcServer::Parts {
  ServerCore& core;
  std::shared_ptr<grpc::ServerCredentials> credentials;
  KilnService kiln;
  Methods methods;
  OpenRpcs open;
  std::vector<std::unique_ptr<Poller>> pollers;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor;
};

RpcServer::RpcServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

RpcServer::~RpcServer() = default;

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(
    const ServerOptions& options, std::shared_ptr<WatchedFiles<Certificates>> certificates,
    ServerCore& core, Gate& gate, InferenceProtocol& inference, local::LocalServer& local) {
  std::unique_ptr<Parts> parts(new Parts{
      core,
      certificates ? TlsCredentials(std::move(certificates)) : grpc::InsecureServerCredentials(),
      KilnService(core, local)});
  grpc::ServerBuilder builder;
  SetTransportOptions(options, builder);
  // gRPC's own listener has no limit on connections, and stops for good when descriptors run out.
  parts->acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, parts->credentials);
  parts->kiln.AddMethods(parts->methods);
  AddInferenceMethods(inference, parts->methods);
  AddHealthMethods(parts->methods);
  AddReflectionMethods(parts->methods);
  for (Method& method : parts->methods) builder.RegisterService(&method);
  // Pollers take turns at the sockets, and each hand-over wakes a thread, so few are faster.
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues(
      std::max(core.workers().threads() / 2, 1));
  for (auto& queue : queues) queue = builder.AddCompletionQueue();
  parts->server = builder.BuildAndStart();
  for (auto& queue : queues) parts->pollers.push_back(std::make_unique<Poller>(std::move(queue)));
  if (parts->server == nullptr) return absl::InternalError("gRPC could not start its server");
  for (const auto& poller : parts->pollers) {
    const Endpoint endpoint{core, gate, *poller, parts->open};
    poller->loop().Post([endpoint, &methods = parts->methods] {
      for (Method& method : methods) method.AwaitRpc(endpoint);
    });
  }
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(parts)));
}

void RpcServer::Drain() {
  for (const auto& poller : parts_->pollers) poller->Drain();
}

bool RpcServer::idle() const { return std::ranges::all_of(parts_->pollers, &Poller::idle); }

void RpcServer::Stop() {
  // Long enough for last messages to leave. gRPC would wait for idle connections to answer, too.
  constexpr auto kFarewell = std::chrono::milliseconds(250);
  parts_->server->Shutdown(std::chrono::system_clock::now() + kFarewell);
  for (const auto& poller : parts_->pollers) poller->Stop();
}

void RpcServer::RunPosted() {
  for (const auto& poller : parts_->pollers) poller->loop().RunPosted();
}

Listener::Protocol RpcServer::protocol() {
  // HTTP/2's preface has this many bytes, and TLS's first message has more.
  constexpr size_t kPrefaceBytes = 24;
  return {.has_spoken = [](absl::string_view bytes) { return bytes.size() >= kPrefaceBytes; },
          .adopt =
              [&acceptor = *parts_->acceptor](int socket, int listening) {
                grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
                connection.listener_fd = listening;
                connection.fd = socket;
                acceptor.HandleNewConnection(&connection);
              }};
}

}  // namespace opkiln::rpc
