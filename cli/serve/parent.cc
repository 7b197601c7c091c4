#include "cli/serve/parent.h"

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <thread>

#include "absl/strings/strip.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli {
namespace {

void RemoveSocket(absl::string_view listen) {
  if (!absl::ConsumePrefix(&listen, "unix:")) return;
  const std::filesystem::path socket(listen.begin(), listen.end());
  std::error_code ignored;
  if (is_socket(socket, ignored)) unlink(socket.c_str());
  rmdir(socket.parent_path().c_str());
}

}  // namespace

absl::Status EndWithParent(int parent, const std::string& listen) {
  if (getppid() != parent) {
    return InvalidArgument("--parent is ", parent, ", but this server's parent is ", getppid(),
                           "; a script in between must start it with exec");
  }
  // It polls, since Linux's signal for a parent's death comes when a mere thread of it ends, and a
  // pipe from the parent stays open in the children that it has forked.
  std::thread([parent, listen] {
    while (getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    RemoveSocket(listen);
    _exit(0);
  }).detach();
  return absl::OkStatus();
}

}  // namespace opkiln::cli
