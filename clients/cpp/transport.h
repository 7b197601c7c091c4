// One stream of calls, as raw messages.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "opkiln/v1/kiln.pb.h"
#include "proto/frame.h"

namespace opkiln::inline client {

class Pipeline;
class SharedHeap;

// It goes through gRPC or through shared memory, and reports its events to an EventQueue.
// Destroying it cancels its calls. Not thread-safe.
class Transport {
 public:
  // kEnded is a transport's last event.
  enum class Event : uint8_t { kWritten, kMessage, kEnded };

  struct Completion {
    Pipeline* owner;
    Event event;
  };

  virtual ~Transport() = default;

  // Only one write may be under way. With `more_follows`, a small message may wait to share the
  // next one's system call, so there must be a next one.
  virtual bool writable() const = 0;
  virtual void Write(wire::MessageWriter message, bool more_follows) = 0;

  // Call it after each kMessage. The frame is valid until the queue is next asked for an event.
  virtual absl::StatusOr<wire::Frame> TakeMessage(v1::StreamResponse& fields) = 0;

  // Why the stream ended, after kEnded. It is never OK, and is UNAVAILABLE for any broken stream.
  virtual absl::Status end_status() const = 0;

  // Null unless it goes through shared memory.
  virtual std::shared_ptr<SharedHeap> heap() const { return nullptr; }
};

}  // namespace opkiln::inline client
