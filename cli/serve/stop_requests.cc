#include "cli/serve/stop_requests.h"

#include <unistd.h>

#include <csignal>
#include <initializer_list>

namespace opkiln::cli {
namespace {

// The parent is polled, since Linux's signal for its death comes when a mere thread of it ends, and
// a pipe from it stays open in the children that it has forked.
constexpr timespec kParentPoll{.tv_nsec = 100'000'000};

sigset_t SignalSet(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (int signal : signals) sigaddset(&set, signal);
  return set;
}

const sigset_t kStopSignals = SignalSet({SIGTERM, SIGINT});

}  // namespace

void StopRequests::Begin() { pthread_sigmask(SIG_BLOCK, &kStopSignals, nullptr); }

bool StopRequests::IsOrphaned() const { return parent != 0 && getppid() != parent; }

bool StopRequests::IsPending() const {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGTERM) == 1 || sigismember(&pending, SIGINT) == 1 || IsOrphaned();
}

absl::string_view StopRequests::Await() const {
  int signal = -1;
  while (signal < 0 && !IsOrphaned()) {
    signal = sigtimedwait(&kStopSignals, nullptr, parent == 0 ? nullptr : &kParentPoll);
  }
  // A container's first process needs a handler for a second Ctrl-C to end it.
  std::signal(SIGINT, [](int number) { _exit(128 + number); });
  const sigset_t interrupt = SignalSet({SIGINT});
  pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
  if (signal < 0) return "parent";
  return signal == SIGINT ? "SIGINT" : "SIGTERM";
}

}  // namespace opkiln::cli
