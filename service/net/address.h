// Where a server listens.
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace opkiln {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
  // For IPv4 and IPv6.
  int port() const;
  void set_port(int port);
};

struct ListenAddress {
  // Takes HOST:PORT, with an IPv6 host in brackets, or unix:PATH. The hosts 0.0.0.0 and [::] both
  // mean every address of both families.
  static absl::StatusOr<ListenAddress> Resolve(const std::string& text);
  // A Unix socket that has no file, and goes with its process.
  static ListenAddress Abstract(const std::string& name);

  // Whether only this host can reach it.
  bool IsLocal() const;

  std::string text;
  // Empty unless it is a Unix socket with a file.
  std::string path;
  std::vector<SocketAddress> sockets;
};

// The other end of a connection, as gRPC writes it: "ipv4:127.0.0.1:40312".
std::string PeerName(int socket);

}  // namespace opkiln
