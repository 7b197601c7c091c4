#include "service/net/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

absl::StatusOr<ListenAddress> OfUnixSocket(const std::string& text, absl::string_view path) {
  SocketAddress socket{.storage = {.ss_family = AF_UNIX}, .size = sizeof(sockaddr_un)};
  auto& name = reinterpret_cast<sockaddr_un&>(socket.storage).sun_path;
  if (path.empty() || path.size() >= sizeof(name)) {
    return InvalidArgument(Quote(text), " must have a path of 1 to ", sizeof(name) - 1, " bytes");
  }
  path.copy(name, path.size());
  return ListenAddress{text, std::string(path), {socket}};
}

bool IsLocal(const SocketAddress& socket) {
  if (socket.family() == AF_INET) {
    const in_addr& host = reinterpret_cast<const sockaddr_in&>(socket.storage).sin_addr;
    return ntohl(host.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return socket.family() == AF_UNIX ||
         IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(socket.storage).sin6_addr);
}

}  // namespace

int SocketAddress::port() const {
  return ntohs(reinterpret_cast<const sockaddr_in&>(storage).sin_port);
}

void SocketAddress::set_port(int port) {
  reinterpret_cast<sockaddr_in&>(storage).sin_port = htons(port);
}

absl::StatusOr<ListenAddress> ListenAddress::Resolve(const std::string& text) {
  if (absl::string_view path = text; absl::ConsumePrefix(&path, "unix:")) {
    return OfUnixSocket(text, path);
  }
  const size_t colon = text.rfind(':');
  int port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port < 0 || port > UINT16_MAX) {
    return InvalidArgument(Quote(text), " is not HOST:PORT");
  }
  const std::string host(absl::StripPrefix(absl::StripSuffix(text.substr(0, colon), "]"), "["));
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const char* name = host == "0.0.0.0" || host == "::" ? nullptr : host.c_str();
  if (const int error = getaddrinfo(name, absl::StrCat(port).c_str(), &hints, &found)) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", Quote(text), ": ", gai_strerror(error)));
  }
  ListenAddress address{text};
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    SocketAddress socket{.size = each->ai_addrlen};
    std::memcpy(socket.get(), each->ai_addr, socket.size);
    // A hosts file may list one address twice.
    const auto is_same = [&](SocketAddress& other) {
      return std::memcmp(other.get(), socket.get(), socket.size) == 0;
    };
    if (std::ranges::none_of(address.sockets, is_same)) address.sockets.push_back(socket);
  }
  freeaddrinfo(found);
  return address;
}

ListenAddress ListenAddress::Abstract(const std::string& name) {
  SocketAddress socket{.storage = {.ss_family = AF_UNIX}};
  auto& path = reinterpret_cast<sockaddr_un&>(socket.storage).sun_path;
  socket.size = offsetof(sockaddr_un, sun_path) + 1 + name.copy(&path[1], sizeof(path) - 1);
  return {.text = "unix-abstract:" + name, .sockets = {socket}};
}

bool ListenAddress::IsLocal() const { return std::ranges::all_of(sockets, opkiln::IsLocal); }

std::string PeerName(int socket) {
  SocketAddress peer;
  std::array<char, NI_MAXHOST> host{};
  if (getpeername(socket, peer.get(), &peer.size) != 0) return "";
  if (peer.family() == AF_UNIX) return "unix:";
  getnameinfo(peer.get(), peer.size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return peer.family() == AF_INET ? absl::StrCat("ipv4:", host.data(), ":", peer.port())
                                  : absl::StrCat("ipv6:[", host.data(), "]:", peer.port());
}

}  // namespace opkiln
