// What the handlers of RPCs that carry tensors share.
#pragma once

#include <memory>

#include "service/exec/call_messages.h"
#include "service/rpc/handler.h"

namespace opkiln::rpc {

// A result up to this size gives up its reservation as it is handed to gRPC. A larger one keeps it
// until it is written.
inline constexpr int64_t kSmallResultBytes = 64 * kKiB;

// NOLINTNEXTLINE(misc-multiple-inheritance): an Owner is an interface with defaults.
class CallHandler : public Handler, public Call::Owner {
 protected:
  using Handler::Handler;

  // Each call ends here, once.
  virtual void OnClosed(const Call& /*call*/) {}

  // Starts a call in the name of the RPC's caller. If `checked` is a failure, it only reports that.
  std::shared_ptr<Call> StartCall(CallSpec spec, const absl::Status& checked, uint64_t id = 0);
  // Closes it, and logs it if it failed. `name` tells it from the RPC's other calls.
  void CloseCall(Call& call, absl::string_view name = {});
};

}  // namespace opkiln::rpc
