#include "service/local/local_server.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "service/local/stream.h"

namespace opkiln::local {
namespace {

constexpr int kMostStreams = 4096;

std::string RandomName() {
  const transport::Secret secret = RandomSecret();
  return absl::BytesToHexString({secret.data(), secret.size()});
}

bool StartsSession(int socket) {
  auto magic = decltype(transport::SessionRequest::magic){};
  recv(socket, magic.data(), magic.size(), MSG_PEEK | MSG_DONTWAIT);
  return magic == transport::SessionRequest::kMagic;
}

// EventLoop::Post copies its work, and so cannot be given a connection itself.
void HandOver(std::unique_ptr<Poller::Connection> connection, Poller& poller) {
  const auto held = std::make_shared<std::unique_ptr<Poller::Connection>>(std::move(connection));
  poller.loop().Post([held, &poller] { poller.Add(std::move(*held)); });
}

}  // namespace

LocalServer::LocalServer(ServerCore& core, Gate& gate, int most_descriptors)
    : core_(core),
      gate_(gate),
      most_descriptors_(most_descriptors),
      session_host_{tickets_, std::make_shared<std::atomic<int>>(),
                    std::bind_front(&LocalServer::OpenStream, this)},
      socket_name_(RandomName()),
      pollers_(std::max(core.workers().threads() / 2, 1)) {}

absl::StatusOr<std::string> LocalServer::ListenBeside(const Listener::Protocol& others,
                                                      const ListenAddress& address,
                                                      Listener& listener) {
  Listener::Protocol protocol = others;
  if (!address.path.empty()) {
    protocol.adopt = [this, adopt = others.adopt](int socket, int listening) {
      StartsSession(socket) ? AdoptSession(socket) : adopt(socket, listening);
    };
    return listener.Listen(address, protocol);
  }
  protocol.adopt = [this](int socket, int /*listening*/) { AdoptSession(socket); };
  const std::string name = absl::StrCat(transport::kAbstractSocketPrefix, socket_name_);
  RETURN_IF_ERROR(listener.Listen(ListenAddress::Abstract(name), protocol).status());
  ASSIGN_OR_RETURN(std::string bound, listener.Listen(address, others));
  int port = 0;
  if (absl::SimpleAtoi(bound.substr(bound.rfind(':') + 1), &port)) port_ = port;
  return bound;
}

void LocalServer::IssueTicket(const RequestInfo& caller, v1::OpenSharedMemoryResponse& response) {
  const Tickets::Ticket ticket = tickets_.Issue(caller);
  response.set_ticket(ticket.secret.data(), ticket.secret.size());
  response.set_proof(ticket.proof.data(), ticket.proof.size());
  response.set_port(port_);
  if (response.port() != 0) response.set_socket(socket_name_);
}

void LocalServer::AdoptSession(int socket) {
  HandOver(std::make_unique<Session>(session_host_, Descriptor(socket)), sessions_);
}

Descriptor LocalServer::OpenStream(const std::shared_ptr<Client>& client, const Descriptor& file) {
  using transport::RingPipe;
  if (!core_.CheckServing().ok() || open_streams_ >= kMostStreams) return Descriptor();
  std::optional<Buffer> rings = transport::AdoptSharedFile(file);
  std::array<int, 2> ends{};
  if (!rings || rings->size() != RingPipe::kFileBytes ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return Descriptor();
  }
  Descriptor ours(ends[0]);
  Descriptor theirs(ends[1]);
  // A new descriptor gets the lowest free number, so that number tells whether there is room.
  if (theirs.get() >= most_descriptors_) return Descriptor();
  Poller& poller = pollers_[next_poller_++ % pollers_.size()];
  ++open_streams_;
  HandOver(std::make_unique<Stream>(Stream::Host{core_, gate_, poller, open_streams_}, client,
                                    RingPipe(RingPipe::End::kServer, *std::move(rings),
                                             std::move(ours), wire::kMaxMessageBytes)),
           poller);
  return theirs;
}

void LocalServer::Drain() {
  for (Poller& poller : pollers_) poller.loop().Post([&poller] { poller.WakeAll(); });
}

void LocalServer::Stop() {
  sessions_.Stop();
  for (Poller& poller : pollers_) poller.Stop();
}

void LocalServer::RunPosted() {
  for (Poller& poller : pollers_) poller.loop().RunPosted();
}

}  // namespace opkiln::local
