#include "service/rpc/call_handler.h"

#include "service/device/rejection.h"

namespace opkiln::rpc {

std::shared_ptr<Call> CallHandler::StartCall(CallSpec spec, const absl::Status& checked,
                                             uint64_t id) {
  auto call = std::make_shared<Call>(endpoint().core, endpoint().poller.loop(), *this, id);
  spec.caller = info().caller;
  call->Start(spec, checked);
  return call;
}

void CallHandler::CloseCall(Call& call, absl::string_view name) {
  if (call.closed()) return;
  call.Close();
  OnClosed(call);
  if (call.status().ok()) {
    const int64_t bytes = call.record().bytes_in + call.record().bytes_out;
    if (bytes <= kSmallResultBytes) endpoint().poller.NoteSmallCall();
    return;
  }
  const Operator* op = call.record().op;
  Report(call.status(), op != nullptr ? op->name : "", name);
}

absl::Status CheckFitsOneMessage(const Call& call, bool typed) {
  if (call.keeps_outputs()) return absl::OkStatus();
  constexpr int64_t kLongestTypedValue = 10;
  int64_t bytes = 0;
  for (const auto& output : call.outputs()) {
    bytes += typed ? output.desc.elements() * kLongestTypedValue : output.desc.bytes();
  }
  if (bytes <= wire::kMaxMessageBytes) return absl::OkStatus();
  return Reject(
      Rejection::kTooLarge,
      absl::StrCat("the result takes ", FormatBytes(bytes), ", but one message holds at most ",
                   FormatBytes(wire::kMaxMessageBytes), ", so use ExecuteStream"));
}

}  // namespace opkiln::rpc
