#include "service/plugin/worker_pool.h"

#include <sys/socket.h>

#include <array>
#include <csignal>

#include "kernels/tensor/status.h"
#include "service/host/clock.h"
#include "service/plugin/job.h"
#include "transport/session_socket.h"

namespace opkiln::plugin {

class WorkerPool::Worker {
 public:
  static absl::StatusOr<std::unique_ptr<Worker>> Start(const MemoryFile& library) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      return absl::ErrnoToStatus(errno, "cannot make a socket");
    }
    Descriptor own(ends[0]);
    const Descriptor other(ends[1]);
    ASSIGN_OR_RETURN(const pid_t id, StartChild({.program = "/proc/self/exe",
                                                 .arguments = {"opkiln", kWorkerFlag},
                                                 .input = other.get(),
                                                 .extra = library.descriptor().get(),
                                                 .is_detached = true}));
    return std::make_unique<Worker>(id, std::move(own));
  }

  Worker(pid_t id, Descriptor socket) : id_(id), socket_(std::move(socket)) {}
  ~Worker() {
    if (id_ != 0) Kill();
  }

  // After an Ending, the worker is of no more use.
  std::optional<Ending> Run(const MemoryFile& job, absl::FunctionRef<bool()> should_stop) {
    constexpr auto kLookPeriod = std::chrono::milliseconds(10);
    const char go = 0;
    if (!transport::SendWithFile(socket_, &go, 1, job.descriptor())) return Kill();
    pollfd answered{socket_.get(), POLLIN};
    while (!transport::PollUntil({&answered, 1}, Clock::now() + kLookPeriod)) {
      if (should_stop()) return Ending{.was_stopped = true};
    }
    int32_t answer = 0;
    if (recv(socket_.get(), &answer, sizeof(answer), MSG_DONTWAIT) != sizeof(answer)) return Kill();
    return answer == kJobEnded ? std::nullopt : std::optional(EndingOf(answer));
  }

 private:
  // It is not reaped before this, so its id cannot have passed to another process.
  Ending Kill() {
    kill(-id_, SIGKILL);
    return AwaitChild(std::exchange(id_, 0));
  }

  pid_t id_;
  const Descriptor socket_;
};

WorkerPool::WorkerPool(MemoryFile library) : library_(std::move(library)) {}

WorkerPool::~WorkerPool() = default;

std::unique_ptr<WorkerPool::Worker> WorkerPool::TakeIdle() const {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return nullptr;
  std::unique_ptr<Worker> worker = std::move(idle_.back());
  idle_.pop_back();
  return worker;
}

absl::StatusOr<std::optional<Ending>> WorkerPool::Run(const MemoryFile& job,
                                                      absl::FunctionRef<bool()> should_stop) const {
  while (true) {
    std::unique_ptr<Worker> worker = TakeIdle();
    const bool is_new = worker == nullptr;
    if (is_new) {
      ASSIGN_OR_RETURN(worker, Worker::Start(library_));
    }
    const std::optional<Ending> ending = worker->Run(job, should_stop);
    if (!ending) {
      const std::lock_guard lock(mutex_);
      idle_.push_back(std::move(worker));
      return ending;
    }
    worker.reset();
    // An idle worker may have ended before the job reached it.
    Report::State state{};
    RETURN_IF_ERROR(job.Read(offsetof(Job, report.state), &state, sizeof(state)));
    if (is_new || ending->was_stopped || state != Report::State::kSent) return ending;
  }
}

}  // namespace opkiln::plugin
