// One gRPC call of ExecuteStream, as raw messages.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "clients/cpp/channel.h"
#include "grpcpp/support/byte_buffer.h"

namespace opkiln::inline client {

class Pipeline;

// From its first write on, a transport always has a read in flight. Not thread-safe.
class Transport {
 public:
  enum class Event : uint8_t { kWritten, kMessage, kEnded };

  // A completion queue for any number of transports. The thread that calls Next polls their
  // sockets, so a message passes through no other thread.
  class Queue {
   public:
    struct Completion {
      Pipeline* owner;
      Event event;
    };

    Queue();
    // Returns promptly, even if a server hangs.
    ~Queue();

    // The next event, or nothing once `deadline` has passed. kEnded is a transport's last event.
    std::optional<Completion> Next(Clock::time_point deadline);

   private:
    friend class Transport;
    struct Parts;
    std::unique_ptr<Parts> parts_;
  };

  // The channel must outlive it.
  Transport(Channel& channel, const Route& route, std::shared_ptr<Queue> queue, Pipeline& owner);
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;

  // Cancels the gRPC call.
  ~Transport();

  Queue& queue() const { return *queue_; }

  // Only one write may be under way. With `more_follows`, a small message may wait to share the
  // next one's system call, so there must be a next one.
  bool writable() const;
  void Write(const grpc::ByteBuffer& message, bool more_follows = false);

  // Call it after each kMessage. It starts the next read.
  grpc::ByteBuffer TakeMessage();

  // Why the stream ended, after kEnded. It is never OK, and is UNAVAILABLE for any broken stream.
  absl::Status end_status() const;

 private:
  struct Rpc;

  Channel& channel_;
  Channel::StreamSlot slot_;
  std::shared_ptr<Queue> queue_;
  Rpc* rpc_;  // The queue owns it, since its operations may outlive the transport.
};

}  // namespace opkiln::inline client
