#include "clients/cpp/channel.h"

#include "absl/strings/numbers.h"
#include "clients/cpp/access.h"
#include "clients/cpp/messages.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/impl/codegen/client_unary_call.h"
#include "grpcpp/impl/rpc_method.h"
#include "kernels/tensor/status.h"
#include "proto/eager_waiter.h"
#include "proto/frame.h"
#include "proto/loopback.h"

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
  if (wire::IsLoopback(target)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return arguments;
}

// What a refusal says of when a retry may help, or 0.
uint32_t PushbackMs(const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find("grpc-retry-pushback-ms");
  if (found == trailers.end()) return 0;
  uint32_t milliseconds = 0;
  return absl::SimpleAtoi({found->second.data(), found->second.size()}, &milliseconds)
             ? milliseconds
             : 0;
}

}  // namespace

Channel::Channel(const std::string& target, const ClientOptions& options)
    : target_(target), options_(options) {
  const auto credentials = MakeCredentials(options);
  options_status_ = credentials.status();
  // Without credentials, gRPC makes a channel that fails every RPC at once.
  channel_ = grpc::CreateCustomChannel(target, credentials.value_or(nullptr), ArgumentsFor(target));
}

absl::Status Channel::CallUnary(const char* path, const Route& route,
                                const grpc::ByteBuffer& request,
                                google::protobuf::MessageLite& response,
                                Clock::time_point deadline) {
  grpc::ClientContext context;
  Prepare(route, deadline, context);
  grpc::ByteBuffer answer;
  absl::Status status = Convert(grpc::internal::BlockingUnaryCall(
      channel_.get(), {path, grpc::internal::RpcMethod::NORMAL_RPC}, &context, request, &answer));
  if (const uint32_t pushback = PushbackMs(context)) status = WithRetryAfter(status, pushback);
  RETURN_IF_ERROR(status);
  status = wire::Parse(answer, response);
  return status.ok() ? status : BadAnswer(status.message());
}

void Channel::Prepare(const Route& route, Clock::time_point deadline,
                      grpc::ClientContext& context) const {
  context.set_deadline(wire::ToDeadline(deadline));
  AddHeaders(route, context);
}

void Channel::AddHeaders(const Route& route, grpc::ClientContext& context) const {
  if (options_status_.ok() && !options_.token.empty()) {
    context.AddMetadata("authorization", "Bearer " + options_.token);
  }
  if (!route.key.empty()) context.AddMetadata("opkiln-route", route.key);
  if (!route.replica.empty()) context.AddMetadata("opkiln-replica", route.replica);
}

absl::Status Channel::Convert(const grpc::Status& status) {
  RETURN_IF_ERROR(options_status_);
  if (!reached_ && (status.ok() || channel_->GetState(false) == GRPC_CHANNEL_READY)) MarkReached();
  absl::Status converted(static_cast<absl::StatusCode>(status.error_code()),
                         status.error_message());
  if (!absl::IsUnavailable(converted)) return converted;
  const absl::string_view cause = reached_ ? "" : LikelyCause(converted.message(), options_);
  return WithContext(absl::StrCat("the server at ", Quote(target_), " is unavailable",
                                  cause.empty() ? "" : ": ", cause),
                     converted);
}

void Channel::AwaitConnection(Clock::time_point deadline) const {
  channel_->WaitForConnected(wire::ToDeadline(deadline));
}

}  // namespace opkiln::inline client
