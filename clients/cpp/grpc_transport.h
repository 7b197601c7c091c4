// One gRPC call of ExecuteStream.
#pragma once

#include <memory>
#include <optional>

#include "clients/cpp/channel.h"
#include "clients/cpp/transport.h"

namespace opkiln::inline client {

// From its first write on, it always has a read in flight.
class GrpcTransport final : public Transport {
 public:
  // A completion queue for any number of transports. The thread that calls Next polls their
  // sockets, so a message passes through no other thread.
  class Queue {
   public:
    Queue();
    // Returns promptly, even if a server hangs.
    ~Queue();

    // The next event, or nothing once `deadline` has passed.
    std::optional<Completion> Next(Clock::time_point deadline);
    // Whether no event can come.
    bool empty() const;

   private:
    friend class GrpcTransport;
    struct Parts;
    std::unique_ptr<Parts> parts_;
  };

  // The channel and the queue must outlive it.
  GrpcTransport(Channel& channel, const Route& route, Queue& queue, Pipeline& owner);
  GrpcTransport(const GrpcTransport&) = delete;
  GrpcTransport& operator=(const GrpcTransport&) = delete;
  ~GrpcTransport() override;

  bool writable() const override;
  void Write(wire::MessageWriter message, bool more_follows) override;
  absl::StatusOr<wire::Frame> TakeMessage(v1::StreamResponse& fields) override;
  absl::Status end_status() const override;

 private:
  struct Rpc;

  Channel& channel_;
  Channel::StreamSlot slot_;
  Queue& queue_;
  Rpc* rpc_;  // The queue owns it, since its operations may outlive the transport.
};

}  // namespace opkiln::inline client
