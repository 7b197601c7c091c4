#include "service/rpc/handler.h"

#include "google/protobuf/descriptor.h"
#include "google/protobuf/message_lite.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "service/request/field_limits.h"
#include "service/rpc/compression.h"

namespace opkiln::rpc {
namespace {

// gRPC buffers a message whole, however long it is. So an RPC that needs no token has only a second
// to send one. That is counted in ticks, so that a poller which was busy meanwhile is not to blame.
constexpr auto kPatienceTick = std::chrono::milliseconds(100);
constexpr int kPatienceTicks = 10;

constexpr const char* kRequestIdHeader = "x-request-id";

absl::string_view Header(const grpc::ServerContext& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

}  // namespace

Method::Method(const std::string& full_name, Rules rules, Factory factory)
    : descriptor_(*google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(full_name)),
      path_(absl::StrCat("/", descriptor_.service()->full_name(), "/", descriptor_.name())),
      rules_(rules),
      factory_(std::move(factory)) {
  AddMethod(new grpc::internal::RpcServiceMethod(
      path_.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
  MarkMethodRaw(0);
}

Handler::Handler(const Endpoint& endpoint, Method& method) : endpoint_(endpoint), method_(method) {
  on_arrival_ = [this](bool ok) {
    if (ok) {
      Arrive();
    } else {
      delete this;  // gRPC never reports as done an RPC that did not arrive.
    }
  };
  on_done_ = Completes([this](bool) {
    done_ = true;
    OnDone();
  });
  context_.AsyncNotifyWhenDone(Await(on_done_));
  grpc::ServerCompletionQueue* queue = endpoint.poller.queue();
  method.RequestAsyncBidiStreaming(0, &context_, &stream_, queue, queue, &on_arrival_);
}

void Handler::Arrive() {
  method_.AwaitRpc(endpoint_);
  endpoint_.poller.Add(this);
  info_ = endpoint_.gate.Enter(method_.descriptor().name(), {Header(context_, "authorization"),
                                                             Header(context_, kRequestIdHeader),
                                                             Header(context_, "traceparent")});
  context_.AddInitialMetadata(kRequestIdHeader, info_.request_id);
  // A proxy learns from this where each handle lives.
  context_.AddInitialMetadata("opkiln-replica", endpoint_.core.handles().replica());
  const absl::Status allowed =
      method_.rules().needs_token ? endpoint_.gate.Check(info_) : absl::OkStatus();
  allowed.ok() ? OnArrival() : Refuse(allowed);
}

void Handler::OnPatienceTick() {
  if (++patience_ticks_ < kPatienceTicks) {
    patience_.Set(Clock::now() + kPatienceTick);
  } else {
    context_.TryCancel();
  }
}

void Handler::Read() {
  reading_ = true;
  if (!method_.rules().needs_token) patience_.Set(Clock::now() + kPatienceTick);
  stream_.Read(&incoming_, Await(on_read_));
}

void Handler::OnRead(bool ok) {
  reading_ = false;
  patience_.Cancel();
  grpc::ByteBuffer message;
  message.Swap(&incoming_);
  if (done_) return;
  if (!ok) {
    OnEndOfInput();
  } else if (const absl::Status checked = CheckMessage(message); !checked.ok()) {
    Refuse(checked);
  } else {
    OnMessage(message);
  }
}

absl::Status Handler::CheckMessage(grpc::ByteBuffer& message) const {
  RETURN_IF_ERROR(Unpack(message, method_.rules().largest_message));
  const auto size = static_cast<int64_t>(message.Length());
  if (IsTooShortToCheck(size)) return absl::OkStatus();
  grpc::ProtoBufferReader reader(&message);
  return CheckFields(reader, size, *method_.descriptor().input_type(), method_.rules().fields);
}

void Handler::OnEndOfInput() {
  Refuse(absl::CancelledError("the RPC ended before its request came"));
}

void Handler::Refuse(const absl::Status& failure) {
  Report(failure);
  Finish(failure);
}

void Handler::Report(const absl::Status& status, Gate::Site site) {
  const std::string peer = context_.peer();
  site.peer = peer;
  endpoint_.gate.Report(info_, status, site);
}

void Handler::Finish(const absl::Status& status) {
  const std::string message(Abridged(status).message());
  stream_.Finish({static_cast<grpc::StatusCode>(status.code()), message}, Await(on_finished_));
}

void Handler::FinishWith(const grpc::ByteBuffer& last_message) {
  stream_.WriteAndFinish(last_message, {}, grpc::Status::OK, Await(on_finished_));
}

Completion Handler::Completes(Completion step) {
  return [this, step = std::move(step)](bool ok) {
    step(ok);
    if (--pending_ > 0) return;
    endpoint_.poller.Remove(this);
    delete this;
  };
}

void* Handler::Await(Completion& completion) {
  ++pending_;
  return &completion;
}

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message) {
  const grpc::Slice bytes(message.SerializeAsString());
  return {&bytes, 1};
}

}  // namespace opkiln::rpc
