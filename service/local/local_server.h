// Calls from clients on this host, through shared memory. The protocol is specified in
// transport/session_socket.h.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <string>

#include "opkiln/v1/kiln.pb.h"
#include "service/access/gate.h"
#include "service/exec/server_core.h"
#include "service/local/poller.h"
#include "service/local/session.h"
#include "service/net/listener.h"

namespace opkiln::local {

// A client gets a ticket over gRPC, and opens a session with it. The session's socket carries
// memory files: regions for tensors, and the rings of streams. One thread serves all sessions, so
// that mapping and unmapping hold no call up. Pollers share the streams.
//
// Stop it before the core, and destroy it after: the core's threads post to its loops until they
// end.
class LocalServer {
 public:
  // Streams take only descriptors below `most_descriptors`.
  LocalServer(ServerCore& core, Gate& gate, int most_descriptors);

  // A Unix socket serves sessions beside `others`. For a TCP port, this opens an abstract socket,
  // which exactly those can reach who share the port's network namespace. It gives the address.
  absl::StatusOr<std::string> ListenBeside(const Listener::Protocol& others,
                                           const ListenAddress& address, Listener& listener);

  // For any thread.
  void IssueTicket(const RequestInfo& caller, v1::OpenSharedMemoryResponse& response);

  // After the core has begun to drain: ends each stream once it has no call.
  void Drain();
  bool idle() const { return open_streams_ == 0; }
  // Cancels what is left.
  void Stop();
  // After the core's jobs have ended: takes their calls back.
  void RunPosted();

 private:
  void AdoptSession(int socket);
  Descriptor OpenStream(const std::shared_ptr<Client>& client, const Descriptor& file);

  ServerCore& core_;
  Gate& gate_;
  const int most_descriptors_;
  Tickets tickets_;
  const Session::Host session_host_;
  const std::string socket_name_;
  // 0 for a server on a Unix socket.
  std::atomic<int> port_ = 0;
  std::atomic<int> open_streams_ = 0;
  size_t next_poller_ = 0;
  std::deque<Poller> pollers_;
  Poller sessions_;
};

}  // namespace opkiln::local
