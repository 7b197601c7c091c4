#include "service/rpc/unary_handler.h"

#include "proto/frame.h"
#include "service/device/rejection.h"

namespace opkiln::rpc {

void UnaryHandler::OnMessage(grpc::ByteBuffer& request) {
  CallSpec spec;
  // The token may have been revoked while the request was on its way.
  absl::Status checked = endpoint().gate.Check(info());
  if (checked.ok()) checked = Decode(request, spec);
  Start(std::move(spec), checked);
}

void UnaryHandler::Start(CallSpec spec, absl::Status checked) {
  if (const int others = endpoint().open.unary++; others >= wire::kMostOpenCalls) {
    checked.Update(
        Reject(Rejection::kTooManyCalls, absl::StrCat(others, " unary calls are in flight")));
  }
  call_ = StartCall(std::move(spec), checked);
  call_->EndInput();
  call_->Advance();
  OnProgress(*call_);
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
  FinishWith(response);
}

void UnaryHandler::AnswerFailure() {
  const uint32_t retry_ms = RetryAfterMs(call_->status());
  context().AddTrailingMetadata("grpc-retry-pushback-ms",
                                retry_ms > 0 ? std::to_string(retry_ms) : "-1");
  CloseCall(*call_);
  Finish(call_->status());
}

void UnaryHandler::OnDone() {
  if (call_ == nullptr) return;
  if (!answered_ && context().deadline() <= std::chrono::system_clock::now()) {
    call_->Fail(absl::DeadlineExceededError("the RPC's deadline passed"));
  }
  CloseCall(*call_);
  --endpoint().open.unary;
}

}  // namespace opkiln::rpc
