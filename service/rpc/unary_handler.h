// An RPC of one call.
#pragma once

#include <memory>

#include "service/rpc/call_handler.h"

namespace opkiln::rpc {

// A protocol only turns the request into a call, and the call into the response.
class UnaryHandler : public CallHandler {
 protected:
  using CallHandler::CallHandler;

  virtual absl::Status Decode(grpc::ByteBuffer& request, CallSpec& spec) = 0;
  // Whether the response will hold numbers rather than bytes.
  virtual bool AnswersInNumbers() const { return false; }
  // For a call that has run to its end. It may still fail the call.
  virtual grpc::ByteBuffer Encode(Call& call) = 0;

 private:
  void OnMessage(grpc::ByteBuffer& request) final;
  void Refuse(const absl::Status& failure) final { Start({}, failure); }
  absl::Status CheckOutputs(const Call& call) const final {
    return CheckFitsOneMessage(call, AnswersInNumbers());
  }
  void OnProgress(Call& call) final;
  void OnDone() final;

  // As StartCall.
  void Start(CallSpec spec, absl::Status checked);
  void AnswerFailure();

  // Null until the request has come.
  std::shared_ptr<Call> call_;
  bool answered_ = false;
};

}  // namespace opkiln::rpc
