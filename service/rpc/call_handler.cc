#include "service/rpc/call_handler.h"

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
  const CallRecord& record = call.record();
  if (call.status().ok() && record.bytes_in + record.bytes_out <= kSmallResultBytes)
    endpoint().poller.NoteSmallCall();
  if (Gate::Reports(info(), call.status()))
    Report(call.status(),
           {.op = record.op, .model = record.model, .call = name, .elapsed = record.total});
}

}  // namespace opkiln::rpc
