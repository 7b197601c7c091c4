#include "kernels/sim/ascendc/crashes.h"

#include <cstring>

#include "kernels/sim/ascendc/source_lines.h"

namespace opkiln::sim {
namespace {

const CrashReporter* reporter = nullptr;

std::string CauseOf(int signal, const siginfo_t& info) {
  constexpr uintptr_t kNullPage = 4096;
  if (signal == SIGFPE) return ": an integer is divided by 0";
  const bool is_null = signal == SIGSEGV && info.si_code == SEGV_MAPERR &&
                       reinterpret_cast<uintptr_t>(info.si_addr) < kNullPage;
  return is_null ? ": a pointer is null" : "";
}

}  // namespace

CrashReporter::CrashReporter(const void* code, Report report)
    : code_(code),
      report_(std::move(report)),
      stack_(std::make_unique_for_overwrite<std::array<char, 256 << 10>>()) {
  reporter = this;
  const stack_t stack{.ss_sp = stack_->data(), .ss_size = stack_->size()};
  sigaltstack(&stack, &earlier_stack_);
  struct sigaction action = {};
  action.sa_sigaction = Handle;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND;
  for (size_t i = 0; i < kSignals.size(); ++i)
    sigaction(kSignals[i], &action, &earlier_actions_[i]);
}

CrashReporter::~CrashReporter() {
  for (size_t i = 0; i < kSignals.size(); ++i)
    sigaction(kSignals[i], &earlier_actions_[i], nullptr);
  sigaltstack(&earlier_stack_, nullptr);
}

// It allocates, which is unsafe in a handler. The process is lost in any case.
void CrashReporter::Handle(int signal, siginfo_t* info, void* /*context*/) {
  reporter->report_(
      LineOnStack(reporter->code_),
      absl::StrCat(" crashed with SIG", sigabbrev_np(signal), CauseOf(signal, *info)));
  raise(signal);
}

}  // namespace opkiln::sim
