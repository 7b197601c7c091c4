#pragma once

#include <array>
#include <csignal>
#include <functional>
#include <memory>
#include <string>

#include "kernels/sim/site.h"

namespace opkiln::sim {

// While it lives, a crash in users' code is reported with its own line. The process then dies of
// its signal, unless the report ends it first.
class CrashReporter {
 public:
  // `site` may be unknown. `how` is " crashed with SIGSEGV: ...".
  using Report = std::function<void(Site site, const std::string& how)>;

  // `code` is any address in the users' program or library.
  CrashReporter(const void* code, Report report);
  CrashReporter(const CrashReporter&) = delete;
  CrashReporter& operator=(const CrashReporter&) = delete;
  ~CrashReporter();

 private:
  static constexpr std::array kSignals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
  static void Handle(int signal, siginfo_t* info, void* context);

  const void* const code_;
  const Report report_;
  // The crash may be an overflow of the stack.
  std::unique_ptr<std::array<char, 256 << 10>> stack_;
  stack_t earlier_stack_{};
  std::array<struct sigaction, kSignals.size()> earlier_actions_{};
};

}  // namespace opkiln::sim
