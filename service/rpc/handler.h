// What the handlers of RPCs that carry tensors share.
#pragma once

#include <atomic>
#include <functional>

#include "grpcpp/server_context.h"
#include "service/exec/call.h"
#include "service/rpc/gate.h"
#include "service/rpc/poller.h"

namespace opkiln::rpc {

// A result up to this size gives up its reservation as it is handed to gRPC. A larger one keeps it
// until it is written.
inline constexpr int64_t kSmallResultBytes = 64 * kKiB;

// Over all pollers.
struct OpenRpcs {
  std::atomic<int> unary = 0;
  std::atomic<int> streams = 0;
};

// What a handler works with. It all outlives the handler.
struct Endpoint {
  Executor& executor;
  Gate& gate;
  Poller& poller;
  OpenRpcs& open;
};

// Waits for one RPC and serves it, on its poller's thread. It deletes itself when the RPC is done
// and its last operation has completed.
class Handler : public Poller::Client, public Call::Owner {
 protected:
  Handler(const Endpoint& endpoint, absl::string_view method);

  // Makes the handler of the next RPC of its kind.
  virtual void AwaitNext() = 0;
  virtual void OnArrival() = 0;
  // The RPC has finished, or its client has gone.
  virtual void OnDone() = 0;
  // Each call ends here, once.
  virtual void OnClosed(const Call& /*call*/) {}

  // Starts a call in the name of the RPC's caller. If `checked` is a failure, it only reports that.
  std::shared_ptr<Call> StartCall(CallSpec spec, const absl::Status& checked, uint64_t id = 0);
  // Closes it, and logs it if it failed. `name` tells it from the RPC's other calls.
  void CloseCall(Call& call, absl::string_view name = {});

  // Wraps what to do when an operation completes. Start each such operation with Await's tag.
  Completion Completes(Completion step);
  void* Await(Completion& completion);

  const Endpoint& endpoint() const { return endpoint_; }
  grpc::ServerContext& context() { return context_; }
  grpc::ServerCompletionQueue* queue() const { return endpoint_.poller.queue(); }
  const Visit& visit() const { return visit_; }
  // The tag of the request for the RPC.
  void* arrival() { return &on_arrival_; }

 private:
  const Endpoint endpoint_;
  grpc::ServerContext context_;
  Visit visit_;
  int pending_ = 0;
  Completion on_arrival_;
  Completion on_done_;
};

// Fails a call whose whole result would not fit one message. A typed value counts as its longest.
void LimitToOneMessage(Call& call, bool typed = false);

}  // namespace opkiln::rpc
