#include "service/rpc/unary_handler.h"

#include "proto/frame.h"
#include "service/device/rejection.h"

namespace opkiln::rpc {

void UnaryHandler::OnArrival() {
  CallSpec spec;
  const absl::Status admitted = Admit(spec);
  request_.Clear();
  call_ = StartCall(std::move(spec), admitted);
  call_->EndInput();
  LimitToOneMessage(*call_, AnswersInNumbers());
  call_->Advance();
  OnProgress(*call_);
}

absl::Status UnaryHandler::Admit(CallSpec& spec) {
  const int others = endpoint().open.unary++;
  RETURN_IF_ERROR(endpoint().gate.Check(visit()));
  RETURN_IF_ERROR(Decode(request_, spec));
  if (others < wire::kMostOpenCalls) return absl::OkStatus();
  return Reject(Rejection::kTooManyCalls, absl::StrCat(others, " unary calls are in flight"));
}

void UnaryHandler::OnProgress(Call& call) {
  if (!call.ended()) return;
  if (std::exchange(answered_, true)) {
    // Its client does not read, and only this makes gRPC let go of the result.
    if (!call.status().ok()) context().TryCancel();
    return;
  }
  const grpc::ByteBuffer response = call.status().ok() ? Encode(call) : grpc::ByteBuffer();
  if (!call.status().ok()) {
    AnswerFailure();
    return;
  }
  if (response.Length() <= kSmallResultBytes) CloseCall(call);
  responder_.Finish(response, grpc::Status::OK, Await(on_finished_));
}

void UnaryHandler::AnswerFailure() {
  const uint32_t retry_ms = RetryAfterMs(call_->status());
  context().AddTrailingMetadata("grpc-retry-pushback-ms",
                                retry_ms > 0 ? std::to_string(retry_ms) : "-1");
  CloseCall(*call_);
  responder_.FinishWithError(ToGrpc(call_->status()), Await(on_finished_));
}

void UnaryHandler::OnDone() {
  if (!answered_ && context().deadline() <= std::chrono::system_clock::now()) {
    call_->Fail(absl::DeadlineExceededError("the RPC's deadline passed"));
  }
  CloseCall(*call_);
  --endpoint().open.unary;
}

}  // namespace opkiln::rpc
