#include "service/plugin/child.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "kernels/tensor/status.h"

namespace opkiln::plugin {

absl::StatusOr<pid_t> StartChild(const Child& child) {
  constexpr int kExtraDescriptor = 3;
  // If our parent left this ignored, children would vanish with their exit status.
  std::signal(SIGCHLD, SIG_DFL);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (child.output) posix_spawn_file_actions_adddup2(&files, *child.output, STDERR_FILENO);
  if (child.input) posix_spawn_file_actions_adddup2(&files, *child.input, STDIN_FILENO);
  if (child.extra) posix_spawn_file_actions_adddup2(&files, *child.extra, kExtraDescriptor);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, kExtraDescriptor + (child.extra ? 1 : 0));

  // A server blocks some signals, and its children should not.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | (child.is_detached ? POSIX_SPAWN_SETSID : 0));

  std::vector<std::string> arguments = child.arguments;
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(),
                         [](std::string& text) { return text.data(); });
  pid_t id = 0;
  const int error =
      posix_spawnp(&id, child.program.c_str(), &files, &attributes, pointers.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run " + Quote(child.program));
  return id;
}

Ending EndingOf(int status) {
  return WIFEXITED(status) ? Ending{.exit_status = WEXITSTATUS(status)}
                           : Ending{.signal = WTERMSIG(status)};
}

Ending AwaitChild(pid_t id) {
  int status = 0;
  while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
  }
  return EndingOf(status);
}

}  // namespace opkiln::plugin
