#include "cli/load/generator/interrupt.h"

#include <atomic>
#include <csignal>

namespace opkiln::cli::load {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

void CatchInterrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

bool Interrupted() { return interrupted; }

}  // namespace opkiln::cli::load
