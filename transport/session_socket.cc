#include "transport/session_socket.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/time/time.h"

namespace opkiln::transport {
namespace {

// A message with room for exactly one file. The system closes any further ones that come.
struct MessageWithFile {
  MessageWithFile(void* bytes, size_t size) : data{bytes, size} {}

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

bool SendWithFile(const Descriptor& socket, const void* bytes, size_t size,
                  const Descriptor& file) {
  MessageWithFile message(const_cast<void*>(bytes), size);
  const int number = file.get();
  cmsghdr& rights = *CMSG_FIRSTHDR(&message.header);
  rights.cmsg_len = CMSG_LEN(sizeof(number));
  rights.cmsg_level = SOL_SOCKET;
  rights.cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(&rights), &number, sizeof(number));
  if (number < 0) message.header.msg_controllen = 0;
  return std::cmp_equal(sendmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_NOSIGNAL), size);
}

ssize_t ReceiveWithFile(const Descriptor& socket, void* bytes, size_t size, Descriptor& file) {
  MessageWithFile message(bytes, size);
  const ssize_t count = recvmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  const cmsghdr* rights = count > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights), sizeof(number));
    file = Descriptor(number);
  }
  return count;
}

bool PollUntil(absl::Span<pollfd> sockets, std::chrono::steady_clock::time_point deadline) {
  while (true) {
    const auto now = std::chrono::steady_clock::now();
    const timespec left = absl::ToTimespec(absl::FromChrono(std::max(deadline, now) - now));
    const bool has_limit = deadline != std::chrono::steady_clock::time_point::max();
    const int ready = ppoll(sockets.data(), sockets.size(), has_limit ? &left : nullptr, nullptr);
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

}  // namespace opkiln::transport
