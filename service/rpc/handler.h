// The life of one RPC, from its headers to its status.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <string>

#include "grpcpp/impl/service_type.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "kernels/tensor/byte_size.h"
#include "proto/frame.h"
#include "service/access/gate.h"
#include "service/exec/server_core.h"
#include "service/request/field_limits.h"
#include "service/rpc/poller.h"

namespace google::protobuf {
class MethodDescriptor;
}  // namespace google::protobuf

namespace opkiln::rpc {

// Over all pollers.
struct OpenRpcs {
  std::atomic<int> unary = 0;
  std::atomic<int> streams = 0;
  std::atomic<int> blocking = 0;
  std::atomic<int> watchers = 0;
};

// What a handler works with. It all outlives the handler.
struct Endpoint {
  ServerCore& core;
  Gate& gate;
  Poller& poller;
  OpenRpcs& open;
};

// gRPC reads a unary RPC's message before it tells the server of the RPC, which would be before the
// token is checked. So every RPC is served as a stream of bytes, which is the same on the wire.
using ByteStream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

// One kind of RPC: what it allows, and what serves it.
class Method final : public grpc::Service {
 public:
  struct Rules {
    // The default is for requests that only name things.
    int64_t largest_message = 64 * kKiB;
    bool needs_token = true;
    FieldLimit fields;
  };
  // Makes a handler, which waits for the next RPC of the method.
  using Factory = std::function<void(const Endpoint&, Method&)>;

  // `full_name` is as in "opkiln.v1.Kiln.Execute".
  Method(const std::string& full_name, Rules rules, Factory factory);

  // For the thread of the endpoint's poller.
  void AwaitRpc(const Endpoint& endpoint) { factory_(endpoint, *this); }

  const google::protobuf::MethodDescriptor& descriptor() const { return descriptor_; }
  const Rules& rules() const { return rules_; }

 private:
  friend class Handler;

  const google::protobuf::MethodDescriptor& descriptor_;
  const std::string path_;
  const Rules rules_;
  const Factory factory_;
};

using Methods = std::deque<Method>;

inline constexpr Method::Rules kCarriesTensors{.largest_message = wire::kMaxMessageBytes};

// A method's factory of handlers of this class. `arguments` follow the endpoint and the method.
template <typename HandlerClass, typename... Arguments>
Method::Factory HandledBy(Arguments... arguments) {
  return [=](const Endpoint& endpoint, Method& method) {
    new HandlerClass(endpoint, method, arguments...);
  };
}

// Waits for one RPC and serves it, on its poller's thread. No message is read before the token has
// passed, and none reaches a subclass unless it is within the method's limits. It deletes itself
// when the RPC is done and its last operation has completed.
class Handler : public Poller::Client {
 protected:
  Handler(const Endpoint& endpoint, Method& method);

  // The caller may pass. By default this reads its request.
  virtual void OnArrival() { Read(); }
  virtual void OnMessage(grpc::ByteBuffer& message) = 0;
  // No further message will come.
  virtual void OnEndOfInput();
  // Ends the RPC with a failure that is the client's, and logs it.
  virtual void Refuse(const absl::Status& failure);
  // The RPC has finished, or its client has gone. No message is delivered afterward.
  virtual void OnDone() {}
  void OnDrain() override {}

  void Read();
  bool reading() const { return reading_; }
  // Holds a message to the method's limits, and leaves it decompressed.
  absl::Status CheckMessage(grpc::ByteBuffer& message) const;
  // Logs how it or one of its calls ended. This fills in the peer.
  void Report(const absl::Status& status, Gate::Site site = {});
  void Finish(const absl::Status& status);
  // Ends the RPC in success.
  void FinishWith(const grpc::ByteBuffer& last_message);

  // Wraps what to do when an operation completes. Start each such operation with Await's tag.
  Completion Completes(Completion step);
  void* Await(Completion& completion);

  const Endpoint& endpoint() const { return endpoint_; }
  grpc::ServerContext& context() { return context_; }
  ByteStream& stream() { return stream_; }
  const RequestInfo& info() const { return info_; }
  RequestInfo& info() { return info_; }

 private:
  void Arrive();
  void OnRead(bool ok);
  void OnPatienceTick();

  const Endpoint endpoint_;
  Method& method_;
  grpc::ServerContext context_;
  ByteStream stream_{&context_};
  RequestInfo info_;
  grpc::ByteBuffer incoming_;
  int pending_ = 0;
  bool reading_ = false;
  bool done_ = false;
  int patience_ticks_ = 0;
  EventLoop::Timer patience_{endpoint_.poller.loop(), [this] { OnPatienceTick(); }};
  Completion on_arrival_;
  Completion on_read_ = Completes([this](bool ok) { OnRead(ok); });
  Completion on_finished_ = Completes([](bool) {});
  Completion on_done_;
};

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message);

}  // namespace opkiln::rpc
