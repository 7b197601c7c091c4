#pragma once

#include <ucontext.h>

#include <functional>
#include <memory>

#include "absl/status/statusor.h"

namespace opkiln::sim {

// A stack on which a core's code can be suspended, as at SyncAll. A debugger sees it as the calling
// thread.
class Fiber {
 public:
  static absl::StatusOr<std::unique_ptr<Fiber>> Create();
  ~Fiber();

  // The next Resume starts `body`. Whatever was suspended is abandoned.
  void Reset(std::function<void()> body);
  // Runs until the body ends or suspends, and says whether it has ended.
  bool Resume();
  // From within the body.
  void Suspend();

 private:
  explicit Fiber(void* stack) : stack_(stack) {}
  static void Main();

  void* const stack_;
  std::function<void()> body_;
  bool has_ended_ = false;
  ucontext_t own_{};
  ucontext_t caller_{};
};

}  // namespace opkiln::sim
