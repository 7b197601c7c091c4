#include "service/plugin/worker.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <utility>

#include "kernels/tensor/byte_size.h"
#include "service/host/clock.h"
#include "service/plugin/job.h"
#include "service/plugin/job_runner.h"
#include "transport/session_socket.h"

namespace opkiln::plugin {
namespace {

constexpr auto kLongestIdle = std::chrono::minutes(1);
// The exit status of a process that has answered its job.
constexpr int kAnswered = 113;

// Keeps a runaway kernel from harming the server.
void Confine() {
  prctl(PR_SET_NAME, "opkiln-plugin");
  constexpr int kNiceness = 5;
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kNiceness);
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  constexpr rlimit kNoCore{0, 0};
  setrlimit(RLIMIT_CORE, &kNoCore);
#ifndef __SANITIZE_ADDRESS__  // Its shadow memory counts as data.
  constexpr rlimit kOwnMemory{2 * kGiB, 2 * kGiB};
  setrlimit(RLIMIT_DATA, &kOwnMemory);
#endif
  // What a kernel has printed must not be lost in a crash.
  setvbuf(stdout, nullptr, _IONBF, 0);
}

void Answer(int32_t answer) { send(STDIN_FILENO, &answer, sizeof(answer), MSG_NOSIGNAL); }

// The worker's whole group ends, and with it all that its jobs have started.
[[noreturn]] void EndWorker() {
  kill(0, SIGKILL);
  _exit(1);
}

[[noreturn]] void EndJob() {
  Answer(kJobEnded);
  const bool has_children = waitpid(-1, nullptr, WNOHANG) >= 0;
  if (has_children) EndWorker();
  _exit(kAnswered);
}

[[noreturn]] void AwaitJob(const JobRunner& runner) {
  // The processes that a kernel leaves behind become this one's children.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const Descriptor socket(STDIN_FILENO);
  pollfd asked{socket.get(), POLLIN};
  char go = 0;
  Descriptor job;
  if (!transport::PollUntil({&asked, 1}, Clock::now() + kLongestIdle) ||
      transport::ReceiveWithFile(socket, &go, 1, job) != 1) {
    _exit(0);
  }
  runner.Run(job, EndJob);
  EndJob();
}

// Forking takes longer than a small job, so the next job's process is made during this one. It
// waits until `gate` is closed.
pid_t ForkBehind(Descriptor& gate, const JobRunner& runner) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) EndWorker();
  Descriptor waiting_end(ends[0]);
  gate = Descriptor(ends[1]);
  const pid_t child = fork();
  if (child < 0) EndWorker();
  if (child > 0) return child;
  gate = Descriptor();
  char unused = 0;
  if (read(waiting_end.get(), &unused, 1) != 0) EndWorker();
  waiting_end = Descriptor();
  AwaitJob(runner);
}

[[noreturn]] void Serve(const JobRunner& runner) {
  sigset_t child_signal;
  sigemptyset(&child_signal);
  sigaddset(&child_signal, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_signal, nullptr);
  const Descriptor endings(signalfd(-1, &child_signal, SFD_CLOEXEC));
  Descriptor gate;
  pid_t next = ForkBehind(gate, runner);
  while (true) {
    gate = Descriptor();
    const pid_t child = std::exchange(next, ForkBehind(gate, runner));
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
      std::array<pollfd, 2> events{{{STDIN_FILENO, POLLRDHUP}, {endings.get(), POLLIN}}};
      transport::PollUntil(absl::MakeSpan(events), Time::max());
      signalfd_siginfo unused{};
      // A socket that is hung up means that the server has gone.
      if (events[0].revents != 0 || read(endings.get(), &unused, sizeof(unused)) < 0) EndWorker();
    }
    if (WIFEXITED(status) && WEXITSTATUS(status) == kAnswered) continue;
    Answer(status);
    EndWorker();
  }
}

}  // namespace

void RunIfWorker(absl::Span<char* const> arguments) {
  if (arguments.size() != 1 || absl::string_view(arguments.front()) != kWorkerFlag) return;
  // Only a server starts a worker, as the leader of its own group.
  if (getsid(0) != getpid()) return;
  Confine();
  // The library's constructors run now, when nothing watches for the server's end.
  alarm(std::chrono::seconds(kLongestIdle).count());
  const JobRunner runner("/proc/self/fd/3");
  alarm(0);
  Serve(runner);
}

}  // namespace opkiln::plugin
