#include "cli/serve/parent.h"

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <thread>

#include "kernels/tensor/status.h"
#include "service/net/address.h"

namespace opkiln::cli {
namespace {

void RemoveSocket(const std::filesystem::path& socket) {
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
  ASSIGN_OR_RETURN(const ListenAddress address, ListenAddress::Resolve(listen));
  // It polls, since Linux's signal for a parent's death comes when a mere thread of it ends, and a
  // pipe from the parent stays open in the children that it has forked.
  std::thread([parent, socket = address.path] {
    while (getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    RemoveSocket(socket);
    _exit(0);
  }).detach();
  return absl::OkStatus();
}

}  // namespace opkiln::cli
