// A call for a thread that may wait.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "service/exec/call.h"

namespace opkiln {

// Runs one call whose inputs all have their contents, on a loop of its own.
class BlockingCall final : private Call::Owner {
 public:
  // As Call::Owner::CheckOutputs.
  using OutputCheck = std::function<absl::Status(const Call&)>;

  explicit BlockingCall(ServerCore& core, OutputCheck check_outputs = nullptr);
  BlockingCall(const BlockingCall&) = delete;
  BlockingCall& operator=(const BlockingCall&) = delete;
  // Closes the call, and waits until no worker uses it.
  ~BlockingCall() override;

  // As Call::Start, but it returns when the call has ended. It cancels the call once
  // `is_cancelled` gives true.
  Call& Run(const CallSpec& spec, const absl::Status& checked,
            const std::function<bool()>& is_cancelled);

 private:
  void OnProgress(Call& /*call*/) override {}
  absl::Status CheckOutputs(const Call& call) const override;

  // Runs what is posted before `until`, and says whether there was anything.
  bool RunPosted(Time until);

  ServerCore& core_;
  const OutputCheck check_outputs_;
  std::mutex mutex_;
  std::condition_variable posted_;
  bool has_posted_ = false;
  EventLoop loop_;
  const std::shared_ptr<Call> call_;
};

}  // namespace opkiln
