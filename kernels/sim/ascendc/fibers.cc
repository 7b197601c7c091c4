#include "kernels/sim/ascendc/fibers.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>

namespace opkiln::sim {
namespace {

// A device's core has 32 KiB of stack. The simulator's own calls run on this one too.
constexpr size_t kStackBytes = 2 << 20;
constexpr size_t kStackGuardBytes = 1 << 20;

Fiber* resumed = nullptr;

}  // namespace

absl::StatusOr<std::unique_ptr<Fiber>> Fiber::Create() {
  void* const stack = mmap(nullptr, kStackGuardBytes + kStackBytes, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map a core's stack");
  std::unique_ptr<Fiber> fiber(new Fiber(stack));
  if (mprotect(static_cast<std::byte*>(stack) + kStackGuardBytes, kStackBytes,
               PROT_READ | PROT_WRITE) != 0) {
    return absl::ErrnoToStatus(errno, "cannot map a core's stack");
  }
  return fiber;
}

Fiber::~Fiber() { munmap(stack_, kStackGuardBytes + kStackBytes); }

void Fiber::Reset(std::function<void()> body) {
  body_ = std::move(body);
  has_ended_ = false;
  getcontext(&own_);
  own_.uc_stack = {.ss_sp = static_cast<std::byte*>(stack_) + kStackGuardBytes,
                   .ss_size = kStackBytes};
  own_.uc_link = &caller_;
  makecontext(&own_, Main, 0);
}

bool Fiber::Resume() {
  resumed = this;
  swapcontext(&caller_, &own_);
  return has_ended_;
}

void Fiber::Suspend() { swapcontext(&own_, &caller_); }

void Fiber::Main() {
  Fiber& fiber = *resumed;
  fiber.body_();
  fiber.has_ended_ = true;
}

}  // namespace opkiln::sim
