#include "cli/check/python_process.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::check {
namespace {

constexpr int kChildSocket = 3;
// The program exits silently if it lacks the client, so that the next Python is tried. Its gRPC
// may not know the experiments that TuneProcess names.
constexpr const char* kProgram =
    "import os\nos.environ.pop('GRPC_EXPERIMENTS', None)\n"
    "try:\n from opkiln._check import main\nexcept ImportError:\n raise SystemExit\nmain(3)";

std::vector<std::string> Pythons(const std::string& chosen) {
  if (!chosen.empty()) return {chosen};
  std::error_code ignored;
  const std::filesystem::path binary = std::filesystem::read_symlink("/proc/self/exe", ignored);
  const std::filesystem::path folder = binary.parent_path();
  const std::filesystem::path checkout = folder.parent_path();
  // pip puts the binary beside its environment's Python, which need not be on the PATH.
  return {"python3", exists(checkout / "clients/python", ignored) ? checkout / ".venv/bin/python"
                                                                  : folder / "python3"};
}

}  // namespace

std::unique_ptr<PythonProcess> PythonProcess::Spawn(const std::string& python) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return nullptr;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], kChildSocket);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  std::array<std::string, 3> words{python, "-uBc", kProgram};
  std::array<char*, 4> arguments{words[0].data(), words[1].data(), words[2].data(), nullptr};
  pid_t process = 0;
  const int error =
      posix_spawnp(&process, python.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    return nullptr;
  }
  std::unique_ptr<PythonProcess> child(new PythonProcess(process, ends[0]));
  return child->ReadLine().ok() ? std::move(child) : nullptr;
}

absl::StatusOr<std::unique_ptr<PythonProcess>> PythonProcess::Start(const std::string& python) {
  const std::vector<std::string> pythons = Pythons(python);
  for (const std::string& each : pythons) {
    if (std::unique_ptr<PythonProcess> process = Spawn(each)) return process;
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "--operators and calc_expect_func_file need a Python that can import opkiln, unlike ",
      absl::StrJoin(pythons, " and "),
      "; install the client with pip, or name another with --python"));
}

PythonProcess::~PythonProcess() {
  close(socket_);
  kill(process_, SIGKILL);  // User code may be looping, and has nothing to save.
  waitpid(process_, nullptr, 0);
}

void PythonProcess::SetTimeout(std::chrono::nanoseconds timeout) const {
  const timeval limit = absl::ToTimeval(absl::FromChrono(timeout));
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
}

absl::StatusOr<std::string> PythonProcess::Exchange(const std::string& line,
                                                    absl::Span<const Buffer> elements) {
  Send(line + "\n");
  for (const Buffer& each : elements) {
    Send({reinterpret_cast<const char*>(each.data()), static_cast<size_t>(each.size())});
  }
  return ReadLine();
}

absl::Status PythonProcess::Read(const Buffer& elements) {
  absl::Span<char> rest(reinterpret_cast<char*>(elements.data()), elements.size());
  const size_t known = unread_.copy(rest.data(), rest.size());
  unread_.erase(0, known);
  rest.remove_prefix(known);
  while (!rest.empty()) {
    ASSIGN_OR_RETURN(const size_t count, Receive(rest));
    rest.remove_prefix(count);
  }
  return absl::OkStatus();
}

void PythonProcess::Send(absl::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;  // The read of the answer then fails too.
    if (count > 0) bytes.remove_prefix(count);
  }
}

absl::StatusOr<size_t> PythonProcess::Receive(absl::Span<char> bytes) const {
  while (true) {
    const ssize_t count = read(socket_, bytes.data(), bytes.size());
    if (count > 0) return static_cast<size_t>(count);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0 && errno == EAGAIN) {
      return absl::DeadlineExceededError("Python ran it for longer than --timeout");
    }
    return absl::UnavailableError("the Python process has stopped");
  }
}

absl::StatusOr<std::string> PythonProcess::ReadLine() {
  std::array<char, 4096> block{};
  size_t end = unread_.find('\n');
  while (end == std::string::npos) {
    ASSIGN_OR_RETURN(const size_t count, Receive(absl::MakeSpan(block)));
    unread_.append(block.data(), count);
    end = unread_.find('\n', unread_.size() - count);
  }
  std::string line = unread_.substr(0, end);
  unread_.erase(0, end + 1);
  return line;
}

}  // namespace opkiln::cli::check
