#include "service/net/listener.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "kernels/tensor/status.h"
#include "service/host/scheduling.h"

namespace opkiln {
namespace {

constexpr uint64_t kStopKey = 0;
// What a connection sends past this is not heard.
constexpr size_t kLongestOpening = 16'384;

void SetOption(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

// A server that died leaves its socket's file behind. A live one's must stay.
void RemoveIfStale(const std::string& path, SocketAddress address) {
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const bool is_dead =
      connect(probe.get(), address.get(), address.size) != 0 && errno == ECONNREFUSED;
  std::error_code ignored;
  if (is_dead && std::filesystem::is_socket(path, ignored)) unlink(path.c_str());
}

// Leaves the cause of a failure in errno, and the port that was picked in `address`.
bool Bind(const Descriptor& socket, SocketAddress& address) {
  if (socket.get() < 0) return false;
  SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  // Connections inherit these. A Unix socket has none of them, and needs none.
  SetOption(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 60'000);
  return bind(socket.get(), address.get(), address.size) == 0 &&
         listen(socket.get(), INT_MAX) == 0 &&
         getsockname(socket.get(), address.get(), &address.size) == 0;
}

absl::Status CannotListen(const ListenAddress& address, int error) {
  const char* cause = std::strerror(error);
  if (error == EADDRINUSE)
    cause = address.path.empty() ? "the port is in use" : "the socket is in use";
  if (error == EADDRNOTAVAIL) cause = "the address is not this host's";
  return absl::UnavailableError(
      absl::StrCat("cannot listen on ", Quote(address.text), ": ", cause));
}

}  // namespace

Listener::Listener(int descriptors, Duration longest_silence, Log log)
    : descriptors_(descriptors),
      longest_silence_(longest_silence),
      log_(std::move(log)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      stop_(eventfd(0, EFD_CLOEXEC)) {
  Watch(stop_, EPOLLIN);
  thread_ = std::thread([this] { Run(); });
}

Listener::~Listener() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
  for (const std::string& path : socket_files_) unlink(path.c_str());
}

absl::StatusOr<std::string> Listener::Listen(ListenAddress address, const Protocol& protocol) {
  if (!address.path.empty()) RemoveIfStale(address.path, address.sockets.front());
  std::vector<Descriptor> sockets;
  int port = 0;
  for (SocketAddress& each : address.sockets) {
    if (!sockets.empty()) each.set_port(port);
    Descriptor bound(socket(each.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (Bind(bound, each)) {
      port = each.port();
      sockets.push_back(std::move(bound));
      continue;
    }
    // A name may stand for IPv6 addresses too, on a host that has none.
    const bool is_absent = errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL;
    const bool was_last_chance = sockets.empty() && &each == &address.sockets.back();
    if (!is_absent || was_last_chance) return CannotListen(address, errno);
  }

  const int spare = std::min(descriptors_ / 4, 256);
  const int ceiling = descriptors_ - (protocol.is_vital ? spare / 2 : spare);
  const std::lock_guard lock(mutex_);
  for (Descriptor& each : sockets) {
    const uint64_t key = Watch(each, EPOLLIN);
    ports_.emplace(key, Port{std::move(each), protocol, ceiling});
  }
  if (address.sockets.front().family() != AF_UNIX) {
    return absl::StrCat(address.text.substr(0, address.text.rfind(':') + 1), port);
  }
  if (!address.path.empty()) socket_files_.push_back(address.path);
  return address.text;
}

uint64_t Listener::Watch(const Descriptor& socket, uint32_t events) {
  epoll_event event{.events = events, .data = {.u64 = next_key_}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &event);
  return next_key_++;
}

void Listener::Run() {
  MarkThreadPrompt("listener");
  std::array<epoll_event, 64> events{};
  for (int wait_ms = -1;;) {
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), wait_ms);
    const std::lock_guard lock(mutex_);
    for (int i = 0; i < count; ++i) {
      const uint64_t key = events[i].data.u64;
      if (key == kStopKey) return;
      if (const auto port = ports_.find(key); port != ports_.end()) {
        Accept(port->second);
      } else if (waiting_.contains(key)) {
        Hear(key, (events[i].events & EPOLLRDHUP) != 0);
      }
    }
    while (!waiting_.empty() && waiting_.begin()->second.deadline <= Clock::now()) {
      waiting_.erase(waiting_.begin());
    }
    wait_ms = waiting_.empty() ? -1 : 250;
  }
}

void Listener::Accept(const Port& port) {
  const bool has_room = MakeRoom(port.ceiling);
  Descriptor connection(accept4(port.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (connection.get() < 0) {
    // The connection is still queued, so without a pause this thread would spin.
    if (errno == EMFILE || errno == ENFILE)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
  } else if (has_room) {
    // The bytes stay unread, so only their arrival may be reported.
    const uint64_t key = Watch(connection, EPOLLIN | EPOLLRDHUP | EPOLLET);
    waiting_.emplace(key, Waiting{std::move(connection), &port, Clock::now() + longest_silence_});
  }
  if (has_room || Clock::now() < next_warning_) return;
  next_warning_ = Clock::now() + std::chrono::seconds(10);
  log_.Warn("connections_refused",
            {{"message", absl::StrCat("open connections take all of the ", port.ceiling,
                                      " descriptors that they may")}});
}

// A new descriptor gets the lowest free number. So that number tells whether there is room, even
// though the protocols close their connections without a word.
bool Listener::MakeRoom(int ceiling) {
  const int lowest_free = Descriptor(fcntl(stop_.get(), F_DUPFD_CLOEXEC, 0)).get();
  if (lowest_free >= 0 && lowest_free < ceiling) return true;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto& [key, waiting] = *next++;
    // In a burst, its first bytes may have come without being reported yet.
    if (waiting.socket.get() < ceiling && !Hear(key, /*is_last_chance=*/true)) return true;
  }
  return false;
}

bool Listener::Hear(uint64_t key, bool is_last_chance) {
  auto& [connection, port, deadline] = waiting_.at(key);
  std::array<char, kLongestOpening> bytes{};
  const size_t size =
      std::max<ssize_t>(recv(connection.get(), bytes.data(), bytes.size(), MSG_PEEK), 0);
  const bool has_spoken = port->protocol.has_spoken({bytes.data(), size});
  if (has_spoken) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, connection.get(), nullptr);
    port->protocol.adopt(connection.Release(), port->socket.get());
  }
  if (has_spoken || is_last_chance) waiting_.erase(key);
  return has_spoken;
}

}  // namespace opkiln
