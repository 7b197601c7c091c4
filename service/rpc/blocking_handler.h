// RPCs that may block, and so run on threads of their own.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <semaphore>
#include <thread>

#include "service/rpc/handler.h"

namespace opkiln::rpc {

// The poller reads the first message, so that a client which sends none takes no thread. Then a
// function serves the RPC from a new thread, through the public methods here.
class BlockingHandler final : public Handler {
 public:
  // Its failure is logged, and ends the RPC.
  using Body = std::function<absl::Status(BlockingHandler&)>;

  BlockingHandler(const Endpoint& endpoint, Method& method, Body body)
      : Handler(endpoint, method), body_(std::move(body)) {}

  using Handler::info;
  // Says whether a message came. The first always has.
  absl::StatusOr<bool> ReadMessage(google::protobuf::MessageLite& message);
  // False if the client has gone.
  bool Write(const google::protobuf::MessageLite& message);
  // Sends the message with the status, if that is success.
  void WriteLast(const google::protobuf::MessageLite& message) { last_ = Serialize(message); }
  // For any thread. The mark comes first, so that the read which then fails is not taken for the
  // end of the client's messages.
  void Cancel() {
    cancelled_ = true;
    context().TryCancel();
  }
  bool is_cancelled() const { return cancelled_; }

 private:
  void OnMessage(grpc::ByteBuffer& message) override;
  void OnDone() override { cancelled_ = true; }
  void OnServed();
  // Waits for the operation that has the tag `on_moved_`.
  bool AwaitMove();

  const Body body_;
  grpc::ByteBuffer unread_;
  std::optional<grpc::ByteBuffer> last_;
  absl::Status status_;
  std::atomic<bool> cancelled_ = false;
  bool moved_ = false;
  std::binary_semaphore move_ended_{0};
  Completion on_moved_ = [this](bool ok) {
    moved_ = ok;
    move_ended_.release();
  };
  Completion on_served_ = Completes([this](bool) { OnServed(); });
  std::thread thread_;
};

// A method's factory for an RPC of one request and one response, which `answer` fills in.
template <typename Service, typename Request, typename Response>
Method::Factory AnsweredBy(Service* service, absl::Status (Service::*answer)(const RequestInfo&,
                                                                             Request&, Response&)) {
  return HandledBy<BlockingHandler>([=](BlockingHandler& rpc) -> absl::Status {
    std::remove_const_t<Request> request;
    RETURN_IF_ERROR(rpc.ReadMessage(request).status());
    Response response;
    RETURN_IF_ERROR((service->*answer)(rpc.info(), request, response));
    rpc.WriteLast(response);
    return absl::OkStatus();
  });
}

}  // namespace opkiln::rpc
