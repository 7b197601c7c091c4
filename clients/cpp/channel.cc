#include "clients/cpp/channel.h"

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "clients/cpp/access.h"
#include "clients/cpp/messages.h"
#include "clients/cpp/shared_heap.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "kernels/tensor/status.h"
#include "proto/frame.h"
#include "transport/eager_waiter.h"
#include "transport/loopback.h"

namespace opkiln::inline client {
namespace {

grpc::ChannelArguments ArgumentsFor(absl::string_view target) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(wire::kMaxMessageBytes);
  arguments.SetMaxSendMessageSize(wire::kMaxMessageBytes);
  // To be able to retry, gRPC would hold on to what was sent.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Otherwise all clients of one server would share a socket.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Finds a vanished server within a minute. The server permits a ping every 10 s.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // By default a restarted server might go unnoticed for two minutes.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1'000);
  // A proxy named in the environment has a loopback of its own.
  if (transport::TargetsThisHost(target)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return arguments;
}

// Empty if there is none.
absl::string_view Header(const std::multimap<grpc::string_ref, grpc::string_ref>& headers,
                         const char* name) {
  const auto found = headers.find(name);
  if (found == headers.end()) return {};
  return {found->second.data(), found->second.size()};
}

// What a refusal says of when a retry may help, or 0.
uint32_t PushbackMs(const grpc::ClientContext& context) {
  uint32_t milliseconds = 0;
  const auto text = Header(context.GetServerTrailingMetadata(), "grpc-retry-pushback-ms");
  return absl::SimpleAtoi(text, &milliseconds) ? milliseconds : 0;
}

grpc::Status CallAndWait(const std::shared_ptr<grpc::Channel>& channel, const char* path,
                         grpc::ClientContext& context, const grpc::ByteBuffer& request,
                         grpc::ByteBuffer& answer) {
  grpc::CompletionQueue queue;
  grpc::Status status;
  const auto rpc = grpc::GenericStub(channel).PrepareUnaryCall(&context, path, request, &queue);
  rpc->StartCall();
  rpc->Finish(&answer, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  while (queue.Next(&tag, &ok)) queue.Shutdown();
  return status;
}

}  // namespace

Channel::Channel(std::string target, const ClientOptions& options)
    : target_(std::move(target)), options_(options) {
  const auto credentials = MakeCredentials(options);
  options_status_ = credentials.status();
  // Without credentials, gRPC makes a channel that fails every RPC at once.
  credentials_ = credentials.value_or(nullptr);
  ReserveStream();  // Makes the first connection.
}

std::shared_ptr<grpc::Channel> Channel::grpc_channel() const {
  const std::scoped_lock lock(connections_mutex_);
  return *connections_.front();
}

Channel::StreamSlot Channel::ReserveStream() {
  // The shipped proxy takes 256, and the rest are left for unary calls.
  constexpr int kMostStreams = 200;
  const std::scoped_lock lock(connections_mutex_);
  for (const StreamSlot& connection : connections_) {
    if (connection.use_count() <= kMostStreams) return connection;
  }
  return connections_.emplace_back(std::make_shared<std::shared_ptr<grpc::Channel>>(
      grpc::CreateCustomChannel(target_, credentials_, ArgumentsFor(target_))));
}

absl::Status Channel::CallUnary(const char* path, const Route& route,
                                const grpc::ByteBuffer& request,
                                google::protobuf::MessageLite& response, Clock::time_point deadline,
                                ProxyQuery* query) {
  grpc::ClientContext context;
  Prepare(route, deadline, context);
  if (query != nullptr) context.AddMetadata(query->header, "?");
  grpc::ByteBuffer answer;
  absl::Status status = Convert(CallAndWait(grpc_channel(), path, context, request, answer));
  if (const uint32_t pushback = PushbackMs(context)) status = WithRetryAfter(status, pushback);
  RETURN_IF_ERROR(status);
  DetectProxy(context);
  if (query != nullptr) {
    query->answer = std::string(Header(context.GetServerInitialMetadata(), query->header));
  }
  status = wire::Parse(answer, response);
  return status.ok() ? status : BadAnswer(status.message());
}

void Channel::DetectProxy(const grpc::ClientContext& context) {
  reached_ = true;
  const auto text = Header(context.GetServerInitialMetadata(), "opkiln-proxy-buffer");
  uint32_t bytes = 0;
  proxy_buffer_.SetCapacity(absl::SimpleAtoi(text, &bytes) ? std::optional<int64_t>(bytes)
                                                           : std::nullopt);
}

void Channel::Prepare(const Route& route, Clock::time_point deadline,
                      grpc::ClientContext& context) const {
  context.set_deadline(transport::ToDeadline(deadline));
  AddHeaders(route, context);
}

void Channel::AddHeaders(const Route& route, grpc::ClientContext& context) const {
  if (options_status_.ok() && !options_.token.empty()) {
    context.AddMetadata("authorization", "Bearer " + options_.token);
  }
  if (!route.key.empty()) context.AddMetadata("opkiln-route", route.key);
  if (!route.replica.empty()) context.AddMetadata("opkiln-replica", route.replica);
  if (route.only_there) context.AddMetadata("opkiln-only-there", "1");
}

absl::Status Channel::Convert(const grpc::Status& status) {
  RETURN_IF_ERROR(options_status_);
  if (!reached_ && (status.ok() || grpc_channel()->GetState(false) == GRPC_CHANNEL_READY))
    reached_ = true;
  absl::Status converted(static_cast<absl::StatusCode>(status.error_code()),
                         status.error_message());
  if (!absl::IsUnavailable(converted)) return converted;
  const absl::string_view cause = reached_ ? "" : LikelyCause(converted.message(), options_);
  return Unavailable(absl::StrCat(cause, cause.empty() ? "" : ": ", converted.message()));
}

absl::Status Channel::Unavailable(absl::string_view reason) const {
  return absl::UnavailableError(
      absl::StrCat("the server at ", Quote(target_), " is unavailable: ", reason));
}

void Channel::OpenSharedMemory(Clock::time_point deadline) {
  // The name may come to stand for a server on this host.
  constexpr auto kPauseAfterRefusal = std::chrono::minutes(1);
  const auto is_due = [&] {
    return heap() == nullptr && Clock::now() >= next_opening_.load() &&
           (!proxy_buffer_.is_known() || proxy_buffer_.is_absent());
  };
  if (!options_.shared_memory || !is_due()) return;
  const std::unique_lock opening(opening_mutex_, deadline);
  if (!opening || !is_due()) return;
  v1::OpenSharedMemoryResponse offer;
  const absl::Status asked = CallUnary("/opkiln.v1.Kiln/OpenSharedMemory", {},
                                       Serialize(v1::OpenSharedMemoryRequest()), offer, deadline);
  if (absl::IsUnavailable(asked) || absl::IsDeadlineExceeded(asked)) return;
  std::shared_ptr<SharedSession> session;
  if (asked.ok() && proxy_buffer_.is_absent())
    session = SharedSession::Open(target_, offer, deadline);
  const std::scoped_lock lock(heap_mutex_);
  if (session) {
    heap_ = std::make_shared<SharedHeap>(std::move(session));
  } else {
    next_opening_ = Clock::now() + kPauseAfterRefusal;
  }
}

std::shared_ptr<SharedHeap> Channel::heap() {
  const std::scoped_lock lock(heap_mutex_);
  if (heap_ != nullptr && heap_->session().is_broken()) heap_.reset();
  return heap_;
}

void Channel::AwaitConnection(Clock::time_point deadline) const {
  grpc_channel()->WaitForConnected(transport::ToDeadline(deadline));
}

bool MayHaveBeenDelivered(const absl::Status& failure) {
  if (RetryAfterMs(failure) > 0) return false;
  // These are gRPC's words for no connection, and a proxy's for no replica. A draining server marks
  // its refusal of a call with a retry time, but not the status with which it ends a stream.
  return std::ranges::none_of(
      std::array{"failed to connect to all addresses", "DNS resolution", "errors resolving",
                 "status: 503", "this server is stopping"},
      [&](absl::string_view text) { return absl::StrContains(failure.message(), text); });
}

}  // namespace opkiln::inline client
