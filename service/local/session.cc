#include "service/local/session.h"

#include <sys/socket.h>

#include <cerrno>

#include "absl/strings/str_cat.h"

namespace opkiln::local {

using transport::SessionRequest;

void Session::OnReadable() {
  SessionRequest request;
  Descriptor file;
  const ssize_t count = transport::ReceiveWithFile(socket_, &request, sizeof(request), file);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  // A Unix socket delivers so short a write whole.
  const bool is_request = count == sizeof(request) && request.magic == SessionRequest::kMagic;
  if (!is_request || !(client_ ? Serve(request, file) : Open(request))) Hangup();
}

bool Session::Open(const SessionRequest& request) {
  if (request.kind != SessionRequest::kOpen) return false;
  const std::optional<Tickets::Ticket> ticket = host_.tickets.Redeem(request.ticket);
  if (!ticket) return false;
  ucred peer{};
  socklen_t size = sizeof(peer);
  getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  client_ = std::make_shared<Client>(ticket->caller, absl::StrCat("pid:", peer.pid), host_.regions);
  return transport::SendWithFile(socket_, ticket->proof.data(), ticket->proof.size(), Descriptor());
}

bool Session::Serve(const SessionRequest& request, const Descriptor& file) {
  switch (request.kind) {
    case SessionRequest::kAttach:
      return Answer(client_->regions.Attach(file));
    case SessionRequest::kDetach:
      client_->regions.Detach(request.region);
      return true;
    case SessionRequest::kStream: {
      const Descriptor end = host_.open_stream(client_, file);
      return Answer(end.get() >= 0 ? 1 : 0, end);
    }
    default:
      return false;
  }
}

bool Session::Answer(uint64_t number, const Descriptor& file) {
  const transport::SessionAnswer answer{number};
  return transport::SendWithFile(socket_, &answer, sizeof(answer), file);
}

}  // namespace opkiln::local
