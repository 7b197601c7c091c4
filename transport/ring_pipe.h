// Messages between two processes, through shared memory.
//
// A stream's file has a page of counters, and then two rings of 128 KiB: one of StreamRequests and
// one of StreamResponses. Each message follows its length in 4 bytes. It may wrap around, and may
// be longer than its ring. The counters have 8 bytes each, at these offsets:
//
//     0  the bytes of requests that the client has written
//   128  those that the server has read
//   256  the bytes of responses that the server has written
//   384  those that the client has read
//   512  what the client sleeps for: 1 is bytes to read, 2 is room to write, and 3 is either
//   640  the same for the server
//
// To sleep, set your word, fence, look at the counters again, and wait for a byte on the stream's
// socket. After moving a counter, fence. If the other end sleeps for that, clear its word and send
// it a byte.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/byte_size.h"
#include "transport/descriptor.h"
#include "transport/shared_file.h"

namespace opkiln::transport {

// One end of two rings of bytes, one each way. While both ends poll, a message takes no system
// call. The socket only wakes an end that has said that it sleeps, and tells it when the other has
// gone.
//
// The other end may write anything to the memory at any time. So each end keeps its own counters,
// checks the other's as it loads them, and copies a message out before anyone parses it.
//
// No method blocks. One thread at a time may use it.
class RingPipe {
 public:
  enum class End : uint8_t { kClient, kServer };

  static constexpr int64_t kRingBytes = 128 * kKiB;
  static constexpr int64_t kFileBytes = kPageBytes + 2 * kRingBytes;

  // `memory` has kFileBytes, which start as zeros.
  RingPipe(End end, Buffer memory, Descriptor socket, int64_t largest_message);

  // Writes what fits, and keeps the rest for Flush.
  void Send(absl::string_view message);
  // Says whether any bytes have left.
  bool Flush();
  bool is_flushed() const { return unsent_.empty(); }

  // The next message, once all of it has come. It is valid until the next call.
  std::optional<absl::string_view> Receive();
  // Whether Receive would find bytes.
  bool has_input() const { return *in_.written != in_.position; }

  // Asks the other end to write to the socket when there is room to flush, or input if that is
  // wanted. Gives false, and asks for nothing, if that is so already.
  bool PrepareToSleep(bool wants_input);
  void StopSleeping();
  // Call it when the socket is readable. Gives false if the other end has closed it.
  bool DrainSocket();
  const Descriptor& socket() const { return socket_; }

  // It fails for good once the other end has broken the rules.
  const absl::Status& status() const { return status_; }

 private:
  using Word = std::atomic<uint64_t>;

  struct Ring {
    Word* written;
    Word* read;
    std::byte* bytes;
    // This end's own counter.
    uint64_t position = 0;
  };

  int64_t Room();
  // These move what they can, and publish nothing.
  void Write(absl::string_view& bytes);
  void ReadUpTo(size_t size);
  void Publish(Word& counter, uint64_t position, uint64_t reason);

  Buffer memory_;
  Descriptor socket_;
  int64_t largest_message_;
  Ring in_;
  Ring out_;
  Word* sleeps_for_;
  Word* other_sleeps_for_;
  // How far the other end had read when it was last looked at.
  uint64_t known_read_ = 0;

  std::string unsent_;
  size_t unsent_start_ = 0;
  // The length and the bytes of the message that is coming, or of the one that has been given out.
  std::string incoming_;
  bool is_incoming_whole_ = false;
  absl::Status status_;
};

}  // namespace opkiln::transport
