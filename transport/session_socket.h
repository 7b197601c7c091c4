// What passes through the socket of a session in shared memory. docs/shared-memory.md has the
// rules.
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
