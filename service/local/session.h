// The socket on which a client attaches its memory and opens its streams.
#pragma once

#include <functional>
#include <memory>

#include "service/local/poller.h"
#include "service/local/stream.h"
#include "service/local/tickets.h"
#include "transport/session_socket.h"

namespace opkiln::local {

class Session final : public Poller::Connection {
 public:
  // It all outlives the session.
  struct Host {
    Tickets& tickets;
    Regions::Total regions;
    // Serves a stream in this memory file. Gives the client's end of its socket, or refuses.
    std::function<Descriptor(const std::shared_ptr<Client>&, const Descriptor&)> open_stream;
  };

  Session(const Host& host, Descriptor socket) : host_(host), socket_(std::move(socket)) {}

 private:
  const Descriptor& socket() const override { return socket_; }
  void OnReadable() override;

  // These give false if the session must end.
  bool Open(const transport::SessionRequest& request);
  bool Serve(const transport::SessionRequest& request, const Descriptor& file);
  bool Answer(uint64_t number, const Descriptor& file = Descriptor());

  const Host& host_;
  const Descriptor socket_;
  // Null until the ticket has come.
  std::shared_ptr<Client> client_;
};

}  // namespace opkiln::local
