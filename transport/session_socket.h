// The protocol of shared memory, for a client in any language. All numbers are little-endian.
//
// Sessions
//
// Call OpenSharedMemory. Stay with gRPC if the response has the header opkiln-proxy-buffer, or if
// its `port` is not the TCP port that was called. Otherwise connect a stream socket to the Unix
// socket that was called, or else to the abstract socket "opkiln-" + `socket`. Send requests of 32
// bytes:
//
//   0 to 7    "opkiln1", and the letter of the request
//   8 to 15   a region's number, or 0
//   16 to 31  the ticket, or zeros
//
// An answer has 16 bytes. A file travels with its request or answer as SCM_RIGHTS.
//
//   O  Opens the session with the ticket, and comes first. The answer is the `proof`. Trust no
//      socket that gives another.
//   A  Attaches a memory file as a region. The answer's first 8 bytes are the region's number, or
//      0 if it is refused.
//   D  Detaches a region. Calls that use it go on. There is no answer.
//   S  Opens a stream in a memory file, as ring_pipe.h lays it out. The answer is 1 and the
//      stream's own socket, or 0 if it is refused.
//
// Any other request ends the session. Its regions go once its socket and its streams have closed.
//
// A memory file is a memfd that allows sealing. Its size is a multiple of 4,096, and every page has
// been written or populated; fallocate is not enough. Map it before sending it, since the server
// seals it against shrinking, growing and later writable mappings. The client may then close it.
//
// Calls
//
// Calls are as on a gRPC stream, without `confirm` and batches. An `error` for call 0 ends the
// stream with that status, so count from 1. Closing the stream's socket cancels its calls.
//
// - For an input in a region, send its description and `shared`. An input that decides a shape
//   needs its contents in the header.
// - To start before an input has been copied, set `pending` in its place, and send `filled` as its
//   bytes land.
// - To offer room for the outputs, send `destinations` beside the header.
//
// An output lies in its destination if it fits, and its entry in `outputs` then has `shared`.
// Otherwise it comes in chunks. If an output of over 32 KiB has no destination that fits, the
// server first asks once with `wants_destinations`. Answer with an entry for each output.
//
// The server may write to a destination until the call's `stats` or `error`, even if the call was
// cancelled. So never reuse the destinations of a call that was given up.
#pragma once

#include <poll.h>
#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "transport/descriptor.h"

namespace opkiln::transport {

// Before the name that OpenSharedMemory gives.
inline constexpr absl::string_view kAbstractSocketPrefix = "opkiln-";

// A ticket, or its proof.
using Secret = std::array<char, 16>;

struct SessionRequest {
  enum Kind : char { kOpen = 'O', kAttach = 'A', kDetach = 'D', kStream = 'S' };
  static constexpr std::array<char, 7> kMagic = {'o', 'p', 'k', 'i', 'l', 'n', '1'};

  std::array<char, 7> magic = kMagic;
  Kind kind = kOpen;
  uint64_t region = 0;
  Secret ticket{};
};
static_assert(sizeof(SessionRequest) == 32);

// To kAttach and kStream. A number of 0 is a refusal.
struct SessionAnswer {
  uint64_t number = 0;
  uint64_t unused = 0;
};
static_assert(sizeof(SessionAnswer) == sizeof(Secret));

// Sends all the bytes at once, with `file` if it is open. It never blocks.
bool SendWithFile(const Descriptor& socket, const void* bytes, size_t size, const Descriptor& file);

// As recv, without blocking. A file that comes with the bytes replaces `file`.
ssize_t ReceiveWithFile(const Descriptor& socket, void* bytes, size_t size, Descriptor& file);

// As poll, but signals do not end it. Says whether any socket is ready. The greatest time is no
// limit.
bool PollUntil(absl::Span<pollfd> sockets, std::chrono::steady_clock::time_point deadline);

}  // namespace opkiln::transport
