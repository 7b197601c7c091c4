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

// From its first write on, it always has a read under way. Not thread-safe.
class Transport {
 public:
  enum class Event : uint8_t { kWritten, kMessage, kEnded };

  // Where things happen to any number of transports. The thread that calls Next does their sockets'
  // work, so a message passes through no other.
  class Queue {
   public:
    struct Happening {
      Pipeline* owner;
      Event event;
    };

    Queue();
    // Returns promptly, even if a server hangs.
    ~Queue();

    // Nothing, once `deadline` has passed. Nothing happens to a transport after kEnded.
    std::optional<Happening> Next(Clock::time_point deadline);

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

  // After each kMessage. It starts the next read.
  grpc::ByteBuffer TakeMessage();

  // After kEnded: why. It is never OK, and UNAVAILABLE however the stream broke.
  absl::Status end_status() const;

 private:
  struct Rpc;

  Channel& channel_;
  Channel::Seat seat_;
  std::shared_ptr<Queue> queue_;
  Rpc* rpc_;  // The queue's, since its operations may end after this does.
};

}  // namespace opkiln::inline client
