// Memory that a client and its server both map.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/tensor/buffer.h"
#include "transport/descriptor.h"

namespace opkiln::transport {

inline constexpr int64_t kPageBytes = 4096;

struct SharedFile {
  Descriptor file;
  // It stays mapped for as long as any copy or slice of it lives.
  Buffer bytes;
};

// For a client: zeros, with every page in memory. The size must be a multiple of kPageBytes.
std::optional<SharedFile> CreateSharedFile(int64_t size);

// For a client: puts a copy that nothing else can write in the place of these whole pages.
void MakePrivate(const Buffer& pages);

// For a server: maps a client's file, and seals it. After that the client can still write it, but
// cannot shrink it or punch a hole in it. So no access faults, and none takes a page that would be
// charged to the server and kept by the client. Gives nothing for a file that cannot be held to
// that.
std::optional<Buffer> AdoptSharedFile(const Descriptor& file);

}  // namespace opkiln::transport
